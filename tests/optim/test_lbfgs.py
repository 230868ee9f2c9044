import io

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import rushlight
from tests.optim.problem import parameters, train


def bowl(lib, **options):
    params = parameters(lib)
    optimizer = lib.optim.LBFGS(params, **options)

    def closure():
        optimizer.zero_grad()
        loss = sum(((p - 0.5) ** 4 + p * p).sum() for p in params[:2])
        loss.backward()
        return loss

    return params, optimizer, lambda _: optimizer.step(closure)


@pytest.mark.parametrize("options", [{"lr": 0.1, "max_iter": 1}, {"lr": 0.1, "max_iter": 4, "history_size": 3}, {}])
def test_follows_pytorch(options):
    def run(lib):
        params, _, step = bowl(lib, **options)
        return train(lib, step, params, range(50 if options.get("max_iter") == 1 else 10))

    assert_allclose(run(rushlight), run(torch), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("lr", [1e-2, 1, 100])
def test_the_line_search_finds_rosenbrocks_minimum_without_ever_climbing(lr):
    point = rushlight.tensor([-1.2, 1.0], dtype=rushlight.float64, requires_grad=True)
    optimizer = rushlight.optim.LBFGS([point], lr, 5, 50, history_size=5, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        x, y = point
        loss = (1 - x) ** 2 + 100 * (y - x * x) ** 2
        loss.backward()
        return loss

    losses = [optimizer.step(closure).item() for _ in range(40)]
    assert (np.diff(losses) <= 0).all()
    assert point.tolist() == pytest.approx([1, 1], abs=1e-3)


def test_its_history_goes_through_a_file():
    params, optimizer, step = bowl(rushlight, lr=0.1, max_iter=2)
    new_params, new_optimizer, new_step = bowl(rushlight)
    train(rushlight, step, params, range(3))
    file = io.BytesIO()
    rushlight.save(optimizer.state_dict(), file)
    new_optimizer.load_state_dict(rushlight.load(io.BytesIO(file.getvalue())))
    rushlight.nn.utils.vector_to_parameters(rushlight.nn.utils.parameters_to_vector(params), new_params)
    assert_array_equal(train(rushlight, new_step, new_params, range(3)), train(rushlight, step, params, range(3)))


def test_mistakes_are_named():
    params, optimizer, step = bowl(rushlight)
    with pytest.raises(TypeError, match="needs a closure"):
        optimizer.step()
    with pytest.raises(RuntimeError, match=r"LBFGS.*inside a compiled function"):
        rushlight.compile(step)(0)
    with pytest.raises(ValueError, match="one group"):
        rushlight.optim.LBFGS([{"params": each} for each in params])
