"""Values at which a plain formula goes wrong."""

import math

import numpy as np
import pytest
import torch

import rushlight
from tests.support import assert_close, assert_same, pair


def test_norm_does_not_overflow():
    x = rushlight.tensor([3e20, 4e20], requires_grad=True)
    norm = x.norm()
    norm.backward()
    assert norm.item() == pytest.approx(5e20)
    assert x.grad.tolist() == pytest.approx([0.6, 0.8])


@pytest.mark.parametrize("name", ["norm", "std"])
def test_a_root_of_zero_has_zero_gradient(name):
    x = rushlight.zeros(3, requires_grad=True)
    getattr(x, name)().backward()
    assert x.grad.tolist() == [0, 0, 0]


def test_softmax_of_masked_rows():
    scores = rushlight.tensor([[1, 2, -math.inf], [-math.inf] * 3], requires_grad=True)
    weights = scores.softmax(-1)
    weights.backward(rushlight.tensor([[1.0, 2.0, 3.0]] * 2))
    assert_close(weights, np.float32([[0.268941, 0.731059, 0], [0, 0, 0]]))
    assert_close(scores.grad, np.float32([[-0.196612, 0.196612, 0], [0, 0, 0]]))


def test_floor_division_is_exact():
    a, b = pair(np.array([1.0, -7.0, 7.0, 1.0, -1.0])), pair(np.array([0.1, 2.0, -2.0, 0.0, math.inf]))
    assert_same([a[0] // b[0], a[0] % b[0]], [a[1] // b[1], a[1] % b[1]])


@pytest.mark.parametrize("largest", [True, False])
def test_topk_agrees_with_sort_on_ties_and_special_values(largest):
    x = rushlight.tensor([[2, -math.inf, math.nan, 2, math.inf], [-math.inf] * 5, [math.nan, 1, 0, math.nan, 1]])
    assert_same(x.topk(5, largest=largest), x.sort(descending=largest))


def test_topk_can_be_compiled():
    ours, theirs = pair(np.random.default_rng(0).normal(size=(3, 20)))
    assert_same(rushlight.compile(lambda x: x.topk(3))(ours), theirs.topk(3))


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "any", "all", "logsumexp", "count_nonzero"])
def test_reducing_nothing(name):
    assert_same(getattr(rushlight.zeros(2, 0), name)(1), getattr(torch.zeros(2, 0), name)(1))


def test_numpy_names_for_arguments():
    assert rushlight.ones(2, 3).sum(axis=1, keepdims=True).shape == (2, 1)
    assert rushlight.cat([rushlight.ones(2, 3)] * 2, axis=1).shape == (2, 6)


def test_hypot_does_not_overflow():
    a, b = pair(np.array([3e200, math.inf, 0])), pair(np.array([4e200, math.nan, 0]))
    assert_close(rushlight.hypot(a[0], b[0]), torch.hypot(a[1], b[1]))


def test_any_over_no_dimensions_reduces_nothing():
    ours, theirs = pair(np.array([0, 2]))
    assert_same([ours.any(()), ours.all(())], [theirs.any(()), theirs.all(())])


def test_mode_takes_the_smallest_of_the_most_frequent():
    values, indices = rushlight.tensor([[3, 1, 3, 1, 2], [5, 4, 5, 5, 4], [7] * 5]).mode()
    assert (values.tolist(), indices.tolist()) == ([1, 5, 7], [3, 3, 4])


def test_masked_scatter_takes_the_source_in_order():
    source = rushlight.tensor([1.0, 2.0, 3.0, 4.0, 5.0], requires_grad=True)
    result = rushlight.zeros(2, 3).masked_scatter(rushlight.tensor([True, False, True]), source)
    result.backward(rushlight.arange(6.0).view(2, 3))
    assert (result.tolist(), source.grad.tolist()) == ([[1, 0, 2], [3, 0, 4]], [0, 2, 3, 5, 0])


@pytest.mark.parametrize(("values", "limits"), [([0, 1, 2.5, 4], ()), ([-1, 0, 3, 4, 5], (0, 4)), ([2, 2], ())])
def test_histc_at_the_edges(values, limits):
    ours, theirs = pair(np.float32(values))
    assert_same(ours.histc(4, *limits), theirs.histc(4, *limits))
