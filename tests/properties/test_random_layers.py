"""Chains of convolutions and products at sizes where the back end tiles, transforms and splits them."""

import random

import numpy as np
import pytest
import torch

import rushlight
from tests.operations.checks import gradients, leaves
from tests.properties.fence import fenced_memory
from tests.support import SEEDS, assert_close, assert_same, threads, to_numpy

CHANNELS = (1, 2, 3, 6, 8, 15, 16, 17, 24, 32, 40, 64, 70)


def check(function, shapes, rng, description):
    draw, dtype = np.random.default_rng(0).standard_normal, rng.choice(["float32", "float32", "float64"])
    orders = [rng.choice([list(range(len(shape))), rng.sample(range(len(shape)), len(shape))]) for shape in shapes]
    arrays = [np.array(draw([shape[axis] for axis in order]), dtype) for shape, order in zip(shapes, orders)]

    def outcome(library):
        inputs = leaves(library, arrays)
        result = function(library, *[each.permute(np.argsort(order).tolist()) for each, order in zip(inputs, orders)])
        return to_numpy([result, gradients(library, result, inputs)])

    with fenced_memory(), threads(1):
        alone = outcome(rushlight)
    with threads(2):
        assert_same(outcome(rushlight), alone, f"{description} {shapes} {orders}")
    assert_close(alone, outcome(torch), 1e-4 if dtype == "float32" else None, f"{description} {shapes} {orders}")


@pytest.mark.parametrize("seed", SEEDS)
def test_convolutions(seed):
    rng = random.Random(seed)
    rank = rng.choice([1, 2, 2, 2])
    size = [rng.randint(1, 200 if rank == 1 else 30) for _ in range(rank)]
    channels = rng.choice(CHANNELS)
    shapes, layers = [(rng.choice([1, 2, 5, 16, 19]), channels, *size)], []
    for _ in range(rng.randint(1, 3)):
        groups = rng.choice([1, 1, 1, 1, channels, 2 - channels % 2])
        filters = groups * rng.choice(CHANNELS if groups < 3 else [1, 1, 2])
        usual = rng.random() < 0.5
        taps, stride, dilation = (
            [choices[0] if usual else rng.choice(choices) for _ in size]
            for choices in ([3, 1, 2, 3, 4, 5], [1, 1, 2, 3], [1, 1, 1, 2])
        )
        spans = [step * (count - 1) + 1 for step, count in zip(dilation, taps)]
        padding = [max(rng.choice([0, 1, 1, 3]), (span - each + 1) // 2) for span, each in zip(spans, size)]
        size = [(each + 2 * pad - span) // step + 1 for each, pad, span, step in zip(size, padding, spans, stride)]
        shapes += [(filters, channels // groups, *taps), (filters,)]
        layers.append((stride, padding, dilation, groups))
        channels = filters

    def network(library, x, *weights):
        convolve = getattr(library.nn.functional, f"conv{rank}d")
        for weight, bias, options in zip(weights[::2], weights[1::2], layers):
            # Some of PyTorch's kernels refuse other strides. To Rushlight's compiler a clone is nothing.
            x, weight = (each.clone(memory_format=library.contiguous_format) for each in (x, weight))
            y = convolve(x, weight * weight[0].numel() ** -0.5, bias, *options)
            x = y.tanh() + x if y.shape == x.shape else y.tanh()
        return x

    check(network, shapes, rng, layers)


@pytest.mark.parametrize("seed", SEEDS)
def test_contractions(seed):
    rng = random.Random(seed)
    letters = "abcde"[: rng.randint(2, 5)]
    most = {2: 900, 3: 200, 4: 45, 5: 20}[len(letters)]
    sizes = {letter: rng.choice([1, 2, 16, rng.randint(1, most), rng.randint(1, most)]) for letter in letters}
    operands = ["".join(rng.sample(letters, rng.randint(1, min(len(letters), 3)))) for _ in range(rng.randint(2, 3))]
    used = sorted(set("".join(operands)))
    equation = ",".join(operands) + "->" + "".join(rng.sample(used, rng.randint(0, min(len(used), 3))))
    shapes = [[sizes[letter] for letter in operand] for operand in operands]
    check(lambda library, *tensors: library.einsum(equation, *tensors), shapes, rng, equation)
