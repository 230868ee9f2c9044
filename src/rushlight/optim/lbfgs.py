"""Limited-memory BFGS, for small problems whose loss is the same on every evaluation."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from rushlight.core.context import forbid_tracing
from rushlight.core.functions.creation import zeros_like
from rushlight.core.functions.joining import cat
from rushlight.core.grad_mode import enable_grad, no_grad
from rushlight.core.tensor import Tensor
from rushlight.optim.optimizer import Closure, Optimizer, Params
from rushlight.optim.rule import Group, check_range, options

SUFFICIENT_DECREASE, FLATTENING = 1e-4, 0.9  # the constants of the two Wolfe conditions
MAX_TRIALS = 25


class _Point(NamedTuple):
    """The loss and gradient at some distance along the search direction, and the slope along it."""

    distance: float
    loss: float
    grad: Tensor
    slope: float


def _dot(a: Tensor, b: Tensor) -> float:
    return float((a * b).sum())


def _largest(vector: Tensor) -> float:
    return float(vector.abs().max())


def _direction(grad: Tensor, moves: list[Tensor], changes: list[Tensor], curvatures: list[float]) -> Tensor:
    """-H⁻¹g by the two-loop recursion, from past moves s, the gradient's changes y, and their products s·y."""
    history = list(zip(moves, changes, curvatures))
    direction, shares = -grad, []
    for move, change, curvature in reversed(history):
        shares.append(_dot(move, direction) / curvature)
        direction = direction - change * shares[-1]
    if history:
        direction = direction * (curvatures[-1] / _dot(changes[-1], changes[-1]))
    for move, change, curvature in history:
        direction = direction + move * (shares.pop() - _dot(change, direction) / curvature)
    return direction


def _between(low: _Point, high: _Point) -> float:
    """The bottom of the parabola that fits both losses and the slope at `low`, kept away from either end."""
    width = high.distance - low.distance
    bend = high.loss - low.loss - low.slope * width
    share = -low.slope * width / (2 * bend) if 0 < bend < math.inf else 0.5
    return low.distance + width * min(max(share, 0.1), 0.9)


def _wolfe_search(probe: Callable[[float], _Point], start: _Point, distance: float, trials: int) -> _Point:
    """A point that meets the strong Wolfe conditions, or failing that the lowest that met the first of them."""
    low, high = start, None
    for _ in range(trials):
        point = probe(distance)
        if not point.loss <= min(low.loss, start.loss + SUFFICIENT_DECREASE * distance * start.slope):
            high = point
        elif abs(point.slope) <= -FLATTENING * start.slope:
            return point
        else:
            if point.slope * (point.distance - low.distance) >= 0:  # it has passed the minimum
                high = low
            low = point
        distance = 4 * distance if high is None else _between(low, high)
    return low


class LBFGS(Optimizer):
    """Newton-like steps from the last `history_size` gradients. Each `step(closure)` makes up to `max_iter` of them.

    `line_search_fn="strong_wolfe"` searches for each step's length, where otherwise it is `lr`.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        super().__init__(params, options(locals()))

    def add_param_group(self, param_group: Group) -> None:
        if self.param_groups:
            raise ValueError("LBFGS moves all parameters along one direction, so it takes only one group.")
        super().add_param_group(param_group)

    def _check_options(self, group: Group) -> None:
        for name in "lr", "max_iter", "max_eval", "history_size":
            check_range("LBFGS", name, group[name])
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise ValueError(f"line_search_fn must be None or 'strong_wolfe', not {group['line_search_fn']!r}.")

    def _evaluate(self, closure: Closure) -> tuple[Any, Tensor]:
        with enable_grad():
            loss = closure()
        if loss is None:
            raise TypeError("The closure must return the loss.")
        self._memory()["func_evals"] += 1
        return loss, cat([(zeros_like(p) if p.grad is None else p.grad).reshape(-1) for p in self._parameters()])

    def _memory(self) -> dict[str, Any]:
        state = self.state[self._parameters()[0]]
        if not state:
            state.update(func_evals=0, n_iter=0, moves=[], changes=[], curvatures=[])
        return state

    def _place(self, vector: Tensor) -> None:
        parameters = self._parameters()
        for parameter, piece in zip(parameters, vector.split([each.numel() for each in parameters])):
            parameter.copy_(piece.reshape(parameter.shape))

    def _probe(self, closure: Closure, origin: Tensor, direction: Tensor, distance: float) -> _Point:
        self._place(origin + direction * distance)
        loss, grad = self._evaluate(closure)
        return _Point(distance, float(loss), grad, _dot(grad, direction))

    def _remember(self, grad: Tensor, history_size: int) -> None:
        state = self._memory()
        if "move" in state:
            move = state.pop("move")
            change = grad - state["grad"]
            if (curvature := _dot(move, change)) > 1e-10:  # any other pair would spoil the estimate's definiteness
                for name, value in ("moves", move), ("changes", change), ("curvatures", curvature):
                    state[name] = [*state[name], value][-history_size:] if history_size else []
        state["grad"] = grad

    @no_grad()
    def step(self, closure: Closure | None = None) -> Any:
        """`closure` clears the gradients, computes them again, and returns the loss. Returns its first result."""
        forbid_tracing("LBFGS.step(), which decides by the values that it reads,")
        if closure is None:
            raise TypeError("LBFGS.step() needs a closure that computes the gradients and returns the loss.")
        (group,), state = self.param_groups, self._memory()
        budget, tolerance = state["func_evals"] + group["max_eval"], group["tolerance_change"]
        first_loss, grad = self._evaluate(closure)
        loss = float(first_loss)
        for remaining in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                break
            state["n_iter"] += 1
            self._remember(grad, group["history_size"])
            direction = _direction(grad, state["moves"], state["changes"], state["curvatures"])
            start = _Point(0.0, loss, grad, _dot(grad, direction))
            if start.slope > -tolerance:
                break
            distance = float(group["lr"]) / (max(1.0, float(grad.abs().sum())) if state["n_iter"] == 1 else 1)
            origin = cat([parameter.reshape(-1) for parameter in self._parameters()])
            probe = partial(self._probe, closure, origin, direction)
            if group["line_search_fn"] is not None:
                distance, loss, grad, _ = _wolfe_search(probe, start, distance, MAX_TRIALS)
            elif remaining:  # after the last move, the next step() evaluates
                distance, loss, grad, _ = probe(distance)
            state["move"] = move = direction * distance
            self._place(origin + move)
            if state["func_evals"] >= budget or _largest(move) <= tolerance or abs(loss - start.loss) < tolerance:
                break
        return first_loss
