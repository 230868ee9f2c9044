"""Each way of computing a convolution, forced in turn, against PyTorch in float64."""

import random
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch

import rushlight
from rushlight.backends.cpu import direct, winograd
from rushlight.backends.cpu.direct import Layout
from tests.backends.cpu.probes import planning_for, target_named
from tests.properties.fence import fenced_memory
from tests.support import SEEDS, TOLERANCES, threads, to_numpy

CHANNELS = 1, 2, 3, 7, 8, 16, 17, 32, 45, 64, 70
MACHINES = [("host", "float32"), ("avx2", "float32"), ("host", "float64"), ("avx2", "float64"), ("neon", "float32")]
TURNS = [(seed, *MACHINES[seed % len(MACHINES)]) for seed in SEEDS]


@contextmanager
def forced(layout, by_winograd):
    """Overrule the cost model, and check that it was asked."""
    estimate = winograd.plan
    cycles = -1 if by_winograd else float("inf")
    with (
        mock.patch.object(direct, "layout_for", return_value=layout) as layout_for,
        mock.patch.object(winograd, "plan", lambda *args: estimate(*args)._replace(cycles=cycles)),
        rushlight.profile() as profile,
    ):
        yield
    assert layout_for.called
    assert ("transform" in str(profile)) == by_winograd


def check(shape, weight_shape, options, dtype, offset=0):
    """The output and both gradients, each within the type's tolerance of its largest value."""
    rng = np.random.default_rng(0)
    arrays = (rng.standard_normal(shape) + offset).astype(dtype), rng.standard_normal(weight_shape).astype(dtype)

    def passes(lib, precision):
        inputs = [lib.tensor(array.astype(precision), requires_grad=True) for array in arrays]
        y = getattr(lib.nn.functional, f"conv{len(shape) - 2}d")(*inputs, None, *options)
        upstream = np.random.default_rng(1).standard_normal(tuple(y.shape)).astype(dtype).astype(precision)
        return to_numpy([y, *lib.autograd.grad(y, inputs, lib.tensor(upstream))])

    with fenced_memory(), threads(2):
        results = passes(rushlight, dtype)
    for name, actual, exact in zip(["output", "input gradient", "weight gradient"], results, passes(torch, "float64")):
        assert (actual.shape, actual.dtype) == (exact.shape, dtype)
        error = np.abs(actual - exact).max()
        assert error <= TOLERANCES[dtype] * np.abs(exact).max(), f"{name} of {shape} {weight_shape} {options}"


@pytest.mark.parametrize(("seed", "name", "dtype"), TURNS)
@pytest.mark.parametrize("layout", Layout, ids=lambda layout: layout.name)
def test_direct(layout, seed, name, dtype):
    rng = random.Random(f"{layout} {seed}")
    rank, groups = rng.choice([1, 2, 2]), rng.choice([1, 1, 1, 2, 3, 19])
    channels, filters = (rng.choice(CHANNELS if groups < 4 else [1, 1, 2]) for _ in range(2))
    taps, stride, padding, dilation = (
        [rng.choice(choices) for _ in range(rank)]
        for choices in ([1, 2, 3, 3, 5, 7], [1, 1, 1, 2, 3], [0, 1, 1, 4], [1, 1, 1, 2, 3])
    )
    least = [max(1, step * (count - 1) + 1 - 2 * pad) for step, count, pad in zip(dilation, taps, padding)]
    size = [side + rng.randrange(90 if rank == 1 else 20) for side in least]
    shape = rng.choice([1, 2, 5, 16, 21]), groups * channels, *size
    with planning_for(target_named(name)), forced(layout, by_winograd=False):
        check(shape, (groups * filters, channels, *taps), (stride, padding, dilation, groups), dtype)


@pytest.mark.parametrize(("seed", "name", "dtype"), TURNS)
def test_winograd(seed, name, dtype):
    rng = random.Random(seed)
    channels, filters = (rng.choice([each for each in CHANNELS if each >= 8]) for _ in range(2))
    shape = rng.choice([1, 2, 5, 17]), channels, rng.randint(4, 22), rng.randint(4, 22)
    padding = [rng.choice([0, 1, 1, 2, 3]) for _ in range(2)]
    with planning_for(target_named(name)), forced(Layout.CHANNELS, by_winograd=True):
        check(shape, (filters, channels, 3, 3), (1, padding), dtype)


@pytest.mark.parametrize("by_winograd", [False, True])
@pytest.mark.parametrize(("shape", "filters"), [((2, 512, 7, 7), 64), ((64, 8, 56, 56), 8)], ids=["deep", "wide"])
def test_long_sums_of_inputs_that_are_not_centred(shape, filters, by_winograd):
    with planning_for(target_named("host")), forced(Layout.CHANNELS, by_winograd):
        check(shape, (filters, shape[1], 3, 3), (1, 1), "float32", offset=2)


def test_winograd_keeps_off_a_time_axis():
    """It would smear a late NaN over earlier outputs."""
    x = rushlight.randn(32, 64, 128)
    x[:, :, 70] = float("nan")
    y = rushlight.nn.functional.conv1d(x, rushlight.randn(64, 64, 3))
    assert np.isnan(y.numpy()).any((0, 1)).nonzero()[0].tolist() == [68, 69, 70]
