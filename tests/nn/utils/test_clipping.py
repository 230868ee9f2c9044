import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import rushlight
from rushlight.nn.utils import clip_grad_norm_, clip_grad_value_, clip_grads_with_norm_, get_total_norm
from tests.optim.problem import parameters, train, values


def with_grad(grad, dtype=rushlight.float32):
    parameter = rushlight.zeros(len(grad), dtype=dtype, requires_grad=True)
    parameter.grad = rushlight.tensor(grad, dtype=dtype)
    return parameter


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("name", "args"),
    [("clip_grad_norm_", (limit, order)) for limit, order in [(4, 2), (1e3, 2), (2, 1), (1, 3.5), (1, "inf")]]
    + [("clip_grad_value_", (0.7,))],
)
def test_training_with_clipping_follows_pytorch(name, args, compiled):
    def run(lib, prepare):
        params, norms = parameters(lib, "float32"), []
        optimizer = lib.optim.SGD(params, lr=0.3)

        @prepare
        def step(target):
            optimizer.zero_grad()
            sum(((p - target) ** 2).sum() for p in params[::2]).backward()
            norm = getattr(lib.nn.utils, name)(params, *args)
            optimizer.step()
            return norm

        history = train(lib, lambda target: norms.append(float(step(target) or 0)), params, range(6))
        assert getattr(step, "traces", 1) == 1
        return np.append(history, norms)

    got = run(rushlight, rushlight.compile if compiled else lambda step: step)
    assert_allclose(got, run(torch, lambda step: step), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("unit", "dtype"), [(1e20, rushlight.float32), (8e37, rushlight.float32), (1e200, float)])
def test_a_huge_gradient_keeps_its_direction(unit, dtype):
    parameter = with_grad([3 * unit, 4 * unit], dtype)
    norm = clip_grad_norm_(parameter, 1.0)
    assert parameter.grad.tolist() == pytest.approx([0.6, 0.8])
    assert norm.dtype is parameter.dtype and norm.item() == pytest.approx(math.inf if unit == 8e37 else 5 * unit)


@pytest.mark.parametrize("dtype", [rushlight.float32, rushlight.float64])
def test_zero_missing_and_empty_gradients(dtype):
    parameter = with_grad([0.0, 0.0], dtype)
    assert clip_grad_norm_([parameter, with_grad([], dtype)], 1.0).item() == 0 and parameter.grad.tolist() == [0, 0]
    assert clip_grad_norm_(parameters(rushlight), 1.0).item() == 0


@pytest.mark.parametrize("bad", [math.inf, math.nan])
@pytest.mark.parametrize("prepare", [lambda clip: clip, rushlight.compile], ids=["plain", "compiled"])
def test_a_non_finite_norm_can_raise_before_anything_changes(bad, prepare):
    parameter = with_grad([bad, 2.0])
    with pytest.raises(RuntimeError, match="non-finite"):
        prepare(lambda: clip_grad_norm_(parameter, 1.0, error_if_nonfinite=True))()
    assert parameter.grad[1].item() == 2
    assert repr(clip_grad_norm_(parameter, 1.0).item()) == repr(bad)


def test_the_two_halves_make_the_whole():
    params = [with_grad([3.0]), with_grad([4.0], rushlight.float64)]
    clip_grads_with_norm_(params, 1.0, get_total_norm([p.grad for p in params]))
    assert values([p.grad for p in params]) == pytest.approx([0.6, 0.8])


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="max_norm must be at least 0"):
        clip_grad_norm_(with_grad([1.0]), -1)
    with pytest.raises(ValueError, match="norm_type"):
        clip_grad_norm_(with_grad([1.0]), 1, 0)
    with pytest.raises(TypeError, match=r"\.parameters\(\)"):
        clip_grad_value_(rushlight.nn.Linear(1, 1), 1)
    with pytest.warns(UserWarning, match="used before"):
        clip_grad_norm_((each for each in []), 1)
