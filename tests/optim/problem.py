"""A small problem that either library can optimize, the same way."""

import numpy as np

SHAPES = (3, 5), (5,), ()


def parameters(lib, dtype="float64", shapes=SHAPES):
    random = np.random.default_rng(1)
    return [lib.tensor(random.normal(size=shape).astype(dtype), requires_grad=True) for shape in shapes]


def stepper(optimizer, params):
    def step(target):
        optimizer.zero_grad()
        loss = sum(((p - target) * p.sin()).sum() for p in params)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def train(lib, step, params, steps=range(50), between=lambda number: None):
    """The parameters after each step, as rows."""
    history = []
    for number in steps:
        step(lib.tensor(np.cos(number), dtype=params[0].dtype))
        between(number)
        history.append(values(params))
    return np.array(history)


def values(params):
    return np.concatenate([p.detach().numpy().ravel() for p in params])
