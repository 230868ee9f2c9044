import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import rushlight
from rushlight.nn import init

SHAPE = 60, 40, 3, 3


def filled(lib, name, shape, **options):
    weight = lib.nn.Parameter(lib.full(shape, math.nan))
    assert getattr(lib.nn.init, name)(weight, **options) is weight and weight.is_leaf and weight.requires_grad
    return weight.detach().numpy()


def distance(a, b):
    """The largest gap between two samples' cumulative distributions."""
    a, b = np.sort(a.ravel()), np.sort(b.ravel())
    return np.abs(np.searchsorted(b, a) / len(b) - np.arange(len(a)) / len(a)).max()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("uniform_", {"a": -2, "b": 1}),
        ("normal_", {"mean": 1, "std": 2}),
        ("trunc_normal_", {"std": 0.02}),
        ("trunc_normal_", {"mean": 1, "a": 0.5, "b": 2}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": math.sqrt(5)}),
        ("kaiming_normal_", {}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
        ("orthogonal_", {"gain": 2}),
    ],
)
def test_draws_from_pytorchs_distribution(name, options):
    ours, theirs = (filled(lib, name, SHAPE, **options) for lib in (rushlight, torch))
    assert distance(ours, theirs) < 0.021
    assert ours.std() == pytest.approx(theirs.std(), rel=0.03)
    first, second = (
        filled(rushlight, name, SHAPE, generator=rushlight.Generator().manual_seed(1), **options) for _ in range(2)
    )
    assert (first == second).all() and (first != ours).any()


@pytest.mark.parametrize(("a", "b"), [(0, math.inf), (6, 9), (-7, -6.9), (-0.1, 3)])
def test_truncation_is_right_far_into_the_tails(a, b):
    def tail(x):
        return math.erfc(x / math.sqrt(2)) if b > 0 else -math.erfc(-x / math.sqrt(2))

    sample = filled(rushlight, "trunc_normal_", SHAPE, a=a, b=b).astype(float)
    shares = (tail(a) - np.vectorize(tail)(sample)) / (tail(a) - tail(b))
    assert distance(shares, np.linspace(0, 1, sample.size)) < 0.015


def test_he_and_xavier_variances():
    assert filled(rushlight, "kaiming_normal_", SHAPE).var() == pytest.approx(2 / 360, rel=0.04)
    assert filled(rushlight, "xavier_normal_", SHAPE).var() == pytest.approx(2 / (360 + 540), rel=0.04)


@pytest.mark.parametrize("shape", [(7, 7), (3, 9), (9, 2, 2)])
@pytest.mark.parametrize("gain", [2, -2])
def test_orthogonal(shape, gain):
    matrix = filled(rushlight, "orthogonal_", shape, gain=gain).reshape(shape[0], -1)
    assert_allclose(np.linalg.svd(matrix)[1], 2, rtol=1e-5)


def test_orthogonal_over_several_blocks_has_the_moments_of_a_uniform_rotation():
    matrix = filled(rushlight, "orthogonal_", (150, 150)).astype(float)
    assert_allclose(matrix @ matrix.T, np.eye(150), atol=5e-6)
    assert abs(np.trace(matrix)) < 4  # nearly a standard normal draw; without the signs it is about -7
    assert (matrix**4).mean() == pytest.approx(3 / (150 * 152), rel=0.06)


def test_orthogonal_favours_no_sign():
    assert 70 < sum(filled(rushlight, "orthogonal_", (2, 2))[0, 0] > 0 for _ in range(200)) < 130


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("zeros_", (3,), {}),
        ("ones_", (3,), {}),
        ("constant_", (3,), {"val": 0.3}),
        ("eye_", (3, 5), {}),
        ("dirac_", (6, 2, 3, 4), {"groups": 2}),
        ("dirac_", (2, 5, 3), {}),
    ],
)
def test_fixed_values_match_pytorch(name, shape, options):
    assert filled(rushlight, name, shape, **options).tolist() == filled(torch, name, shape, **options).tolist()


def test_sparse_zeroes_a_share_of_each_column():
    zeros = filled(rushlight, "sparse_", (10, 6), sparsity=0.25) == 0
    assert zeros.sum(0).tolist() == [3] * 6 and zeros.any(1).sum() > 3


def test_a_slice_of_a_parameter_can_be_filled():
    bias = rushlight.nn.Parameter(rushlight.zeros(4))
    init.ones_(bias[1:3])
    assert bias.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    "name", ["linear", "conv2d", "conv_transpose1d", "sigmoid", "tanh", "relu", "leaky_relu", "selu"]
)
def test_gains(name):
    for slope in None, 0.2:
        assert init.calculate_gain(name, slope) == pytest.approx(torch.nn.init.calculate_gain(name, slope))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"at least 2 dimensions, but got shape \(3,\)"):
        init.xavier_uniform_(rushlight.zeros(3))
    with pytest.raises(ValueError, match="fan_avg"):
        init.kaiming_normal_(rushlight.zeros(3, 3), mode="fan_avg")
    with pytest.raises(ValueError, match="'gelu'"):
        init.calculate_gain("gelu")
    with pytest.raises(ValueError, match="a <= b"):
        init.trunc_normal_(rushlight.zeros(3), a=1, b=0)
