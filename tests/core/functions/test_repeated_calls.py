"""What a function remembers of one call, to make the next one cheap, must not show in that one."""

import numpy as np
import pytest
import torch

import rushlight
from tests.backends.cpu.probes import kernels_used
from tests.support import assert_close, assert_same

WITH_AN_INTEGER = {
    "slice": lambda x, n: x[:, n:],
    "step": lambda x, n: x[::n],
    "index": lambda x, n: x[:, n],
    "view": lambda x, n: x.view(n, -1),
    "flatten": lambda x, n: x.flatten(n),
    "squeeze": lambda x, n: x[:, :1, :1].squeeze(n),
    "unsqueeze": lambda x, n: x.unsqueeze(n),
    "transpose": lambda x, n: x.transpose(0, n),
    "movedim": lambda x, n: x.movedim(0, n),
    "expand": lambda x, n: x.expand(n, -1, -1, -1),
    "narrow": lambda x, n: x.narrow(2, n, 2),
    "diagonal": lambda x, n: x.diagonal(n, 1, 2),
    "flip": lambda x, n: x.flip(n),
    "roll": lambda x, n: x.roll(n, 2),
    "repeat": lambda x, n: x.repeat(1, n, 1),
    "cat": lambda x, n: rushlight.cat([x, x], n),
    "sum": lambda x, n: x.sum((n,)),
}


def block():
    return rushlight.arange(24.0).view(2, 3, 4)


@pytest.mark.parametrize("name", WITH_AN_INTEGER)
def test_a_float_is_refused_after_the_integer_that_it_equals(name):
    WITH_AN_INTEGER[name](block(), 2)
    with pytest.raises((TypeError, IndexError)):
        WITH_AN_INTEGER[name](block(), 2.0)


@pytest.mark.parametrize("name", WITH_AN_INTEGER)
def test_a_tensor_that_stands_for_an_integer_is_read_each_time(name):
    function, n = WITH_AN_INTEGER[name], rushlight.tensor(1)
    function(block(), n)
    assert_same(function(block(), n.add_(1)), function(block(), 2))


def test_true_in_a_key_is_not_one():
    x = block()
    assert [x[:, key].shape for key in (1, True, 1)] == [(2, 4), (2, 1, 3, 4), (2, 4)]


WITH_A_NUMBER = {
    "clamp": lambda x, n: x.clamp(n, n + 7),
    "lerp": lambda x, n: x.lerp(x * x, n / 16),
    "addcmul": lambda x, n: x.addcmul(x, x, value=n),
    "nan_to_num": lambda x, n: (x / x).nan_to_num(n, n + 1),
    "floor_divide": lambda x, n: x.long() // n,
    "tril": lambda x, n: x.tril(n - 4),
    "index_fill": lambda x, n: x.index_fill(1, x[0, :2].long(), n + 0.5),
}


@pytest.mark.parametrize("name", WITH_A_NUMBER)
def test_a_new_number_needs_no_new_kernel(name):
    function, array, counts = WITH_A_NUMBER[name], np.arange(40, dtype=np.float32).reshape(5, 8), set()
    with kernels_used() as kernels:
        for n in 2, 3, 5, 6:
            assert_close(function(rushlight.tensor(array), n), function(torch.tensor(array), n))
            counts.add(len(kernels))
    assert len(counts) == 1


def test_positions_are_checked_against_each_size():
    index = rushlight.tensor([3])
    assert rushlight.arange(4).gather(0, index).tolist() == [3]
    with pytest.raises(IndexError, match="index 3 is out of bounds for dimension 0 with size 3"):
        rushlight.arange(3).gather(0, index).tolist()


@pytest.mark.parametrize(("dtype", "divisor"), [(rushlight.uint8, 256), (rushlight.int16, -(2**16))])
def test_a_divisor_that_wraps_round_to_zero_is_refused(dtype, divisor):
    with pytest.raises(RuntimeError, match="ZeroDivision"):
        rushlight.ones(3, dtype=dtype) // divisor


def test_the_default_dtype_is_not_remembered():
    counts = rushlight.arange(3)
    functions = [rushlight.reciprocal, lambda x: x.clamp(0.5, 1.5), lambda x: x.pow(3.0)]
    assert {function(counts).dtype for function in functions} == {rushlight.float32}
    rushlight.set_default_dtype(rushlight.float64)
    try:
        assert {function(counts).dtype for function in functions} == {rushlight.float64}
    finally:
        rushlight.set_default_dtype(rushlight.float32)
