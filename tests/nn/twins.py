"""Runs one piece of source text under Rushlight and under PyTorch, and compares all that comes of it."""

import numpy as np
import torch

import rushlight
from tests.support import assert_close, to_numpy

LIBRARIES = rushlight, torch


def build(source, library=rushlight):
    """Evaluate an expression in which `nn`, `F` and `lib` are the library's."""
    return eval(source, {"nn": library.nn, "F": library.nn.functional, "lib": library})


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def share_random_state(ours, theirs):
    """Give both modules the same state, far from their defaults: no bias of zero, no scale of one."""
    state = to_numpy(dict(theirs.state_dict()))
    for seed, (key, value) in enumerate(state.items()):
        if value.dtype.kind == "f":
            noise = normal(*value.shape, seed=seed, dtype=value.dtype)
            state[key] = 0.5 + abs(noise) if key.endswith("_var") else noise / value[0].size ** 0.5
    for library, module in zip(LIBRARIES, (ours, theirs)):
        module.load_state_dict({key: library.tensor(value) for key, value in state.items()})


def observe(library, function, arrays):
    """The results, and the gradients of the inputs and parameters for a random upstream gradient."""
    inputs = [library.tensor(array, requires_grad=array.dtype.kind == "f") for array in arrays]
    results = function(*inputs)
    first = results[0] if isinstance(results, tuple) else results
    if first.requires_grad:
        first.backward(library.tensor(normal(*first.shape, seed=99), dtype=first.dtype))
    seen = {"results": results, "input gradients": [each.grad for each in inputs]}
    if isinstance(function, library.nn.Module):
        seen["gradients"] = {name: parameter.grad for name, parameter in function.named_parameters()}
        seen["state"] = dict(function.state_dict())
        function.zero_grad()
    return to_numpy(seen)


def assert_agree(ours, theirs, *arrays, tolerance=None):
    assert_close(observe(rushlight, ours, arrays), observe(torch, theirs, arrays), tolerance)


def assert_twins(source, *inputs):
    """Compare a layer or a function on arrays, or on random ones of the given shapes. Returns both."""
    twins = [build(source, library) for library in LIBRARIES]
    if isinstance(twins[0], rushlight.nn.Module):
        share_random_state(*twins)
    assert_agree(*twins, *[normal(*x, seed=seed) if isinstance(x, tuple) else x for seed, x in enumerate(inputs)])
    return twins
