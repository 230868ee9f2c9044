import math

import numpy as np
import pytest
import torch

import rushlight
from tests.support import pair

NOISE = np.random.default_rng(0).normal(size=2000).astype(np.float32)
ARRAYS = [
    np.float32(2.5),
    np.float32([1, -20, 0]),
    np.float32([0, 0]),
    np.float32([1e-5, 1]),
    np.float32([1e9, 2e9]),
    np.float32([math.nan, -math.inf, 0.5]),
    np.array([True, False]),
    np.arange(40, dtype=np.int32),
    np.arange(24).reshape(2, 3, 4),
    np.arange(1100).reshape(11, 10, 10),
    np.zeros(0, np.int64),
    np.zeros((2, 0), np.float32),
    NOISE[:6].astype(np.float64),
    NOISE[:30].reshape(2, 15),
    NOISE,
    NOISE.reshape(40, 50),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: f"{array.dtype}{list(array.shape)}")
def test_tensors_print_as_in_pytorch(array):
    ours, theirs = pair(array)
    if "dtype" in repr(theirs):  # the libraries' names differ in length, and so may break the line elsewhere
        assert repr(ours).split() == repr(theirs).replace("torch", "rushlight").split()
    else:
        assert repr(ours) == repr(theirs)


@pytest.mark.parametrize("size", range(4, 10))
def test_a_note_moves_to_the_next_line_when_it_must(size):
    ours, theirs = pair(NOISE[:size], requires_grad=True)
    assert repr(ours) == repr(theirs)


def test_grad_fn_is_named():
    assert repr(rushlight.ones(2, requires_grad=True) * 2) == "tensor([2., 2.], grad_fn=<MulBackward>)"


@pytest.mark.parametrize("options", [{"precision": 2}, {"profile": "short"}, {"sci_mode": True}, {"linewidth": 40}])
def test_print_options(options):
    texts = []
    for library in rushlight, torch:
        library.set_printoptions(**options)
        try:
            texts.append(repr(library.tensor(NOISE)))
        finally:
            library.set_printoptions(profile="default")
    assert texts[0] == texts[1]


def test_a_scalar_formats_as_a_number():
    assert f"{rushlight.tensor(0.25):.1%} {rushlight.tensor(3)} {rushlight.tensor([3])}" == "25.0% 3 tensor([3])"
