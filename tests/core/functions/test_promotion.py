"""The type of each result is PyTorch's. Types are known without computing anything."""

import itertools
import operator

import numpy as np
import pytest
import torch

import rushlight
from tests.support import assert_same

NAMES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64"]
OPERANDS = [(name, shape) for name in NAMES for shape in [(2,), ()]] + [True, 2, 2.5]
BINARY = ["add", "mul", "truediv", "floordiv", "mod", "pow", "lt", "eq", "and_"]


def make(library, operand):
    return library.ones(operand[1], dtype=getattr(library, operand[0])) if isinstance(operand, tuple) else operand


def type_of(function, library, *operands):
    try:
        return str(function(*(make(library, operand) for operand in operands)).dtype).partition(".")[2]
    except (RuntimeError, TypeError):
        return "refused"


@pytest.mark.parametrize("name", BINARY)
def test_operators(name):
    function = getattr(operator, name)
    for a, b in itertools.product(OPERANDS, repeat=2):
        if isinstance(a, tuple) or isinstance(b, tuple):
            assert type_of(function, rushlight, a, b) == type_of(function, torch, a, b), (a, b)


@pytest.mark.parametrize("name", ["iadd", "imul", "itruediv"])
def test_in_place_operators_keep_the_type_or_refuse(name):
    function = getattr(operator, name)
    for a, b in itertools.product([(name, (2,)) for name in NAMES], OPERANDS):
        assert type_of(function, rushlight, a, b) == type_of(function, torch, a, b), (a, b)


@pytest.mark.parametrize("method", ["sum", "prod", "mean", "exp", "sqrt", "sigmoid", "neg", "sign", "any", "max"])
def test_methods(method):
    for name in NAMES:
        call = operator.methodcaller(method)
        assert type_of(call, rushlight, (name, (3,))) == type_of(call, torch, (name, (3,))), name


def test_where_and_cat():
    for a, b in itertools.product(OPERANDS, repeat=2):
        ours, theirs = (
            type_of(lambda x, y, lib=lib: lib.where(lib.tensor([True, False]), x, y), lib, a, b)
            for lib in (rushlight, torch)
        )
        assert ours == theirs, (a, b)
    assert rushlight.cat([rushlight.ones(1, dtype=rushlight.uint8), rushlight.ones(1).char()]).dtype is rushlight.int16


def test_numpy_scalars_count_as_numbers():
    x = rushlight.ones(2)
    assert (x * np.float64(2)).dtype is (np.float64(2) * x).dtype is rushlight.float32
    assert (x.int() + np.int64(2)).dtype is rushlight.int32


def test_a_number_keeps_its_precision_in_float64():
    assert (rushlight.ones(1, dtype=rushlight.float64) * 0.1).item() == 0.1


def test_integers_wrap_in_arithmetic_but_not_when_stored():
    assert_same(rushlight.ByteTensor([200]) + 100, torch.ByteTensor([200]) + 100)
    with pytest.raises(RuntimeError, match="300"):
        rushlight.ByteTensor([200]).fill_(300)


def test_default_dtype():
    rushlight.set_default_dtype(rushlight.float64)
    try:
        made = rushlight.zeros(1), rushlight.tensor(0.5), rushlight.arange(3) / 2, rushlight.Tensor([1])
    finally:
        rushlight.set_default_dtype(rushlight.float32)
    assert {tensor.dtype for tensor in made} == {rushlight.float64}
