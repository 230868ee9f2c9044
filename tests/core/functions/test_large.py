"""Operations that take another route once their input is large."""

import numpy as np
import pytest
import torch

import rushlight
from tests.support import threads


def both(array, **options):
    return rushlight.tensor(array, **options), torch.tensor(array, **options)


def assert_equal(ours, theirs):
    np.testing.assert_array_equal(ours.detach().numpy(), theirs.detach().numpy(), strict=True)


def awkward(dtype, shape):
    """Many ties, and the ends of the type's range."""
    rng = np.random.default_rng(0)
    if np.issubdtype(dtype, np.floating):
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, np.finfo(dtype).max, np.finfo(dtype).min]
    else:
        special = [False, True] if dtype is np.bool_ else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    values = rng.choice(np.array([*special, *range(0, 100, 3)], dtype), shape)
    return np.where(rng.random(shape) < 0.5, values, (rng.standard_normal(shape) * 40).astype(np.int8).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.int32, np.int8, np.uint8, np.bool_])
@pytest.mark.parametrize("descending", [False, True])
def test_argsort_is_stable_over_a_whole_range(dtype, descending):
    for shape, dim in ((1025,), 0), ((33, 64), 1), ((5, 17, 9), 1):
        ours, theirs = both(awkward(dtype, shape))
        assert_equal(ours.argsort(dim, descending), theirs.argsort(dim=dim, descending=descending, stable=True))


@pytest.mark.parametrize("edge", [2**53 - 1, 2**53, -(2**53), -(2**53) - 1])
def test_argsort_of_integers_that_just_fit_beside_their_positions(edge):
    array = np.arange(-512, 512)
    array[[7, 1023]] = edge
    ours, theirs = both(array)
    for descending in False, True:
        assert_equal(ours.argsort(0, descending), theirs.argsort(descending=descending, stable=True))


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("kind", ["distinct", "awkward", "sorted", "mostly nan"])
def test_topk_of_a_long_vector_is_the_start_of_its_order(kind, largest):
    array = np.random.default_rng(1).standard_normal(5000, np.float32)
    choices = {"awkward": awkward(np.float32, 5000), "sorted": np.sort(array)}
    ours, theirs = both((choices | {"mostly nan": np.where(array < 2.8, np.nan, array)}).get(kind, array))
    assert_equal(ours.topk(17, largest=largest).indices, theirs.argsort(descending=largest, stable=True)[:17])


@pytest.mark.parametrize("k", [1, 2, 20, 40, 41])
def test_kthvalue_is_that_place_in_the_order(k):
    ours, theirs = both(awkward(np.float32, (41, 30)))
    assert_equal(ours.kthvalue(k, 0).indices, theirs.argsort(dim=0, stable=True)[k - 1])


def test_unique_with_everything():
    ours, theirs = both(np.random.default_rng(2).integers(-40, 40, (30, 31)))
    for pair in zip(*(x.unique(return_inverse=True, return_counts=True) for x in (ours, theirs)), strict=True):
        assert_equal(*pair)


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 0), (4, 1, 5, 3)])
def test_nonzero_of_any_rank(shape):
    ours, theirs = both(np.random.default_rng(3).choice([np.nan, 2.0, 0.0], shape))
    assert_equal(ours.argwhere(), theirs.argwhere())


@pytest.mark.parametrize(("shape", "dim"), [((2, 1031), 1), ((43, 300), 0)])
@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
def test_running_totals_cross_blocks(name, shape, dim):
    rng = np.random.default_rng(4)
    array, upstream = 1 + rng.standard_normal(shape) / 50, rng.standard_normal(shape)
    array[1, -9] = 0
    results = []
    for lib, x in zip((rushlight, torch), both(array, requires_grad=True)):
        y = getattr(x, name)(dim)
        y.backward(lib.tensor(upstream))
        results.append((y.detach().numpy(), x.grad.numpy()))
    np.testing.assert_allclose(*results, rtol=1e-10, atol=1e-11)


def test_an_infinity_does_not_reach_back_in_a_running_sum():
    array = np.ones((2, 1031))
    array[0, 700] = np.inf
    assert_equal(*(x.cumsum(1) for x in both(array)))


def test_cdist_of_many_rows_keeps_its_digits_far_from_the_origin():
    rng = np.random.default_rng(5)
    array, upstream = 100 + rng.standard_normal((2, 27, 9), np.float32), rng.standard_normal((2, 27, 27), np.float32)
    ours, theirs = rushlight.tensor(array, requires_grad=True), torch.tensor(array).double().requires_grad_()
    distances = rushlight.cdist(ours, ours[0])
    expected = torch.cdist(theirs, theirs[0], compute_mode="donot_use_mm_for_euclid_dist")
    distances.backward(rushlight.tensor(upstream))
    expected.backward(torch.tensor(upstream).double())
    np.testing.assert_allclose(distances.detach().numpy(), expected.detach().numpy(), rtol=2e-7)  # so 0 is exactly 0
    np.testing.assert_allclose(ours.grad.numpy(), theirs.grad.numpy(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("used", [[0, 1, 2, 3, 4, 5], [2], [0, 3, 3, 4], [5, 1]])
def test_unbound_pieces_have_first_and_second_derivatives(used):
    results = []
    for lib, x in zip((rushlight, torch), both(np.random.default_rng(6).standard_normal((3, 6)), requires_grad=True)):
        pieces = x.unbind(1)
        total = sum((pieces[index] ** 3).sum() * (index + 1) for index in used) + sum(row.sum() ** 2 for row in x)
        (first,) = lib.autograd.grad(total, x, create_graph=True)
        (second,) = lib.autograd.grad((first**2).sum(), x)
        results.append((first.detach().numpy(), second.numpy()))
    np.testing.assert_allclose(*results, rtol=1e-12)


def test_uneven_max_pooling_gives_ties_to_the_first_in_row_major_order():
    rng = np.random.default_rng(7)
    array, upstream = rng.integers(3, size=(2, 3, 11, 10)).astype(np.float32), rng.integers(9, size=(2, 3, 4, 3))
    results = []
    for lib, x in zip((rushlight, torch), both(array, requires_grad=True)):
        values, places = lib.nn.functional.adaptive_max_pool2d(x, (4, 3), return_indices=True)
        values.backward(lib.tensor(upstream).float())
        results.append((values, places, x.grad))
    for pair in zip(*results):
        assert_equal(*pair)


@pytest.mark.parametrize("shape", [(70_001,), (301, 450)])
def test_argsort_in_several_pieces_and_threads(shape):
    ours, theirs = both(awkward(np.float32, shape))
    with threads(2):
        assert_equal(ours.argsort(0, True), theirs.argsort(dim=0, descending=True, stable=True))


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("size", [0, 1, 8, 37])
def test_searchsorted_counts_nan_as_the_largest(size, right):
    row, values = np.sort(awkward(np.float32, 37))[::-1][:size][::-1], awkward(np.float32, (7, 30))
    found = rushlight.searchsorted(rushlight.tensor(row), rushlight.tensor(values), right=right)
    np.testing.assert_array_equal(found.numpy(), np.searchsorted(row, values, "right" if right else "left"))
