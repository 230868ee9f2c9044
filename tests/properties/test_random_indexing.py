"""Random subscripts read, write and differentiate as PyTorch's do, and are refused where PyTorch refuses them."""

import random

import numpy as np
import pytest
import torch

import rushlight
from tests.operations.checks import gradients
from tests.support import SEEDS, assert_close, to_numpy


def subscript(rng, shape):
    """Its entries, with arrays standing for tensors. No position is picked twice, so a write has one meaning."""
    entries, (start, stop) = [], sorted(rng.randint(0, len(shape)) for _ in range(2))
    for size in [*shape[:start], ..., *shape[stop:]] if rng.random() < 0.3 else shape[: max(stop, 1)]:
        if size is ...:
            entries.append(...)
            continue
        bound = lambda size=size: rng.choice([None, rng.randint(-size - 1, size + 1)])  # noqa: E731
        picked = [each - size * rng.randint(0, 1) for each in rng.sample(range(size), min(size, 2))]
        choices = [rng.randint(-size, size), slice(None), slice(bound(), bound(), rng.choice([1, 2, 3])), picked]
        choices += [np.array(picked), np.array(picked)[:, None], np.array(picked[0])]
        choices += [np.isin(np.arange(size), np.array(picked) % size)]
        entries += [None] * (rng.random() < 0.15) + [rng.choice(choices)]
    return entries


def read_and_write(library, shape, entries):
    key = tuple(library.tensor(each) if isinstance(each, np.ndarray) else each for each in entries)
    rng = np.random.default_rng(0)
    x = library.tensor(rng.standard_normal(shape), requires_grad=True)
    try:
        read = x[key]
        value = library.tensor(rng.standard_normal(tuple(read.shape[1:])), requires_grad=True)
        written = x.clone()
        written[key] = value
        written[key] *= 2
        return to_numpy([read, written, gradients(library, [read, written], [x, value])])
    except IndexError:
        return "IndexError"


@pytest.mark.parametrize("seed", SEEDS)
def test_subscripts(seed):
    rng = random.Random(seed)
    for _ in range(4):
        shape = [rng.choice([1, 2, 3, 5, 18]) for _ in range(rng.randint(1, 4))]
        entries = subscript(rng, shape)
        results = [read_and_write(library, shape, entries) for library in (rushlight, torch)]
        assert_close(*results, where=f"{shape} {entries}")
