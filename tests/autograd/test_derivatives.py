import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import rushlight
from rushlight.autograd import Function, GradcheckError, functional, gradcheck, gradgradcheck


def pair(lib, seed=0, **options):
    random = np.random.default_rng(seed)
    return tuple(lib.tensor(random.normal(size=shape), **options) for shape in [(2, 3), (3,)])


def vector_function(a, b):
    return (a * b).tanh(), b * b


def scalar_function(a, b):
    return (a * b).tanh().sum() + (b**3).sum()


def assert_same(got, expected):
    if isinstance(expected, tuple):
        assert isinstance(got, tuple)
        for each in zip(got, expected, strict=True):
            assert_same(*each)
    else:
        assert tuple(got.shape) == tuple(expected.shape) and got.requires_grad == expected.requires_grad
        assert_allclose(got.detach().numpy(), expected.detach().numpy(), rtol=1e-10, atol=1e-14)


CALLS = {
    "jacobian": lambda f, lib: f.jacobian(vector_function, pair(lib)),
    "jacobian of one": lambda f, lib: f.jacobian(lambda b: b.softmax(0), pair(lib)[1], vectorize=True),
    "jacobian on the tape": lambda f, lib: f.jacobian(scalar_function, pair(lib, requires_grad=True), True),
    "hessian": lambda f, lib: f.hessian(scalar_function, pair(lib)),
    "hessian of a line": lambda f, lib: f.hessian(lambda b: b.sum(), pair(lib)[1]),
    "vjp": lambda f, lib: f.vjp(vector_function, pair(lib), pair(lib, 1)),
    "vjp of a scalar": lambda f, lib: f.vjp(scalar_function, pair(lib)),
    "jvp": lambda f, lib: f.jvp(vector_function, pair(lib), pair(lib, 1)),
    "vhp": lambda f, lib: f.vhp(scalar_function, pair(lib), pair(lib, 1)),
    "hvp": lambda f, lib: f.hvp(scalar_function, pair(lib), pair(lib, 1)),
}


@pytest.mark.parametrize("name", CALLS)
def test_matches_pytorch(name):
    assert_same(CALLS[name](functional, rushlight), CALLS[name](torch.autograd.functional, torch))


def test_mistakes_are_named():
    inputs = pair(rushlight)
    with pytest.raises(RuntimeError, match="independent of input 0"):
        functional.jacobian(vector_function, inputs, strict=True)
    with pytest.raises(RuntimeError, match=r"one output element, not shape \(3,\)"):
        functional.hessian(lambda b: b * b, inputs[1])
    with pytest.raises(RuntimeError, match="v has the shapes"):
        functional.vjp(vector_function, inputs, inputs[::-1])


def cube(slope):
    class Cube(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, grad):
            return slope(grad, *ctx.saved_tensors)

    return Cube.apply


def test_gradcheck_accepts_right_derivatives_and_leaves_its_inputs():
    inputs = pair(rushlight, requires_grad=True)
    assert gradcheck(vector_function, inputs) and gradgradcheck(vector_function, inputs)
    assert [each.tolist() for each in inputs] == [each.tolist() for each in pair(rushlight)]
    assert inputs[0].grad is None


@pytest.mark.parametrize(
    "wrong",
    [cube(lambda g, x: g * 3.1 * x * x), cube(lambda g, x: g.flip(0) * 3 * x * x), lambda x: x.detach() * 2],
    ids=["scaled", "permuted", "detached"],
)
def test_gradcheck_finds_a_wrong_derivative(wrong):
    x = pair(rushlight, requires_grad=True)[1]
    assert not gradcheck(wrong, x, raise_exception=False)
    with pytest.raises(GradcheckError, match="element 0 by element 0"):
        gradcheck(wrong, x)


def test_gradgradcheck_finds_a_backward_that_leaves_the_tape():
    x, cut = pair(rushlight, requires_grad=True)[1], cube(lambda g, x: g * 3 * x * x.detach())
    assert gradcheck(cut, x)
    assert not gradgradcheck(cut, x, raise_exception=False)


def test_gradcheck_wants_float64_inputs_on_the_tape():
    with pytest.raises(ValueError, match="requires grad"):
        gradcheck(vector_function, pair(rushlight))
    with pytest.warns(UserWarning, match="float64"):
        gradcheck(rushlight.exp, rushlight.ones(1, requires_grad=True), raise_exception=False)
