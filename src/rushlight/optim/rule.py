"""Optimizers that are one equation for each parameter, applied to a whole group as a single fused call."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import repeat
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from rushlight.core.context import context
from rushlight.core.data import fresh_number, from_array
from rushlight.core.fused import fused
from rushlight.core.grad_mode import enable_grad, no_grad
from rushlight.core.tensor import Tensor, wrap
from rushlight.core.trace import guard, live, untraced
from rushlight.graph.dtypes import float32, float64
from rushlight.optim.optimizer import Closure, Optimizer
from rushlight.optim.watched import guard_identity

Group = dict[str, Any]

OFF_AT_ZERO = frozenset({"weight_decay", "momentum", "dampening", "lr_decay"})  # the rule then gets None
NEVER_NEGATIVE = "lr", "eps", "weight_decay", "momentum", "alpha", "lr_decay", "initial_accumulator_value"

_unwatched = dict.__getitem__  # a watched read would make every new learning rate a new trace


@lru_cache(maxsize=256)
def _fused_step(kind: Any, switches: tuple[Any, ...], numbers: tuple[str, ...], slots: tuple[str, ...]) -> Any:
    """A function of the numbers that are on, and then of each parameter followed by its gradient and its state."""

    @fused
    def optimizer_step(*values: Any) -> None:
        options = dict.fromkeys(kind._numbers) | dict(zip(kind._switches + numbers, switches + values))
        for start in range(len(numbers), len(values), 2 + len(slots)):
            parameter, grad, *state = values[start : start + 2 + len(slots)]
            kind._rule(parameter, grad, **dict(zip(slots, state)), **options)

    return optimizer_step


@lru_cache(maxsize=256)
def _kept_number(value: float, *place: object) -> Tensor:
    """One for each place: if equal numbers were merged, a plan's key would depend on their values."""
    return wrap(fresh_number(value, float64))


def _scalar(group: Group, name: str, position: int | None = None) -> Tensor:
    def current() -> float:
        value = _unwatched(group, name)
        return float(value if position is None else value[position])

    return _kept_number(current(), id(group), name, position) if context.trace is None else live(current)


def descent(parameter: Tensor, grad: Tensor, maximize: bool, weight_decay: Tensor | None) -> Tensor:
    """The gradient of what is minimised, which includes the L2 term weight_decay / 2 · ‖θ‖²."""
    grad = -grad if maximize else grad
    return grad if weight_decay is None else grad + parameter * weight_decay


class RuleOptimizer(Optimizer):
    """Applies `_rule(parameter, grad, **state, **options)`, which changes the parameter and its state in place."""

    _rule: ClassVar[Callable[..., None]]
    _numbers: ClassVar[tuple[str, ...]]  # options that reach the rule as float64 tensors, and may change freely
    _switches: ClassVar[tuple[str, ...]]  # options that reach it as they are; each new value compiles again

    def _slots(self, group: Group) -> tuple[str, ...]:
        """The names of the state that each parameter needs."""
        raise NotImplementedError

    def _initial(self, name: str, group: Group, entry: dict[str, Any]) -> float:
        """What a new state tensor is filled with, given the state that its parameter already has."""
        return 0.0

    def step(self, closure: Closure | None = None) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        for group in self.param_groups:
            self._update(group)
        guard_identity(self._state_objects)
        return loss

    @no_grad()
    def _update(self, group: Group) -> None:
        pairs = [(parameter, grad) for parameter in group["params"] if (grad := parameter.grad) is not None]
        if not pairs:
            return
        switches, names, _ = guard(lambda: self._structure(group))
        numbers = [self._number(group, name) for name in names]
        slots, tensors = self._with_state(group, pairs)
        step = _fused_step(type(self), switches, names, slots)  # type: ignore[arg-type]
        # One call reads every parameter before it writes any, so those that share memory must take turns.
        shared = len({parameter._storage for parameter, _ in pairs}) < len(pairs)
        size = len(tensors) // len(pairs) if shared else len(tensors)
        for start in range(0, len(tensors), size):
            step(*numbers, *tensors[start : start + size])

    def _structure(self, group: Group) -> tuple[tuple[Any, ...], tuple[str, ...], list[str]]:
        """All that shapes the graph: the switches, the numbers that are on, and those of them that are tensors."""
        names, tensors = [], []
        for name in self._numbers:
            if isinstance(value := _unwatched(group, name), Tensor):
                tensors.append(name)
            elif not value and name in OFF_AT_ZERO:
                continue
            names.append(name)
        return tuple(map(_unwatched, repeat(group), self._switches)), tuple(names), tensors

    def _number(self, group: Group, name: str) -> Any:
        if isinstance(_unwatched(group, name), Tensor):
            return group[name].reshape(()).double()
        return (_scalar(group, name, 0), _scalar(group, name, 1)) if name == "betas" else _scalar(group, name)

    def _with_state(self, group: Group, pairs: list[tuple[Tensor, Tensor]]) -> tuple[tuple[str, ...], list[Tensor]]:
        """The names of the state, and each parameter followed by its gradient and its state."""
        # State is made outside any trace and before the first step, which then has the same graph as all later ones.
        trace, context.trace = context.trace, None
        try:
            slots, state = self._slots(group), self.state
            tensors: list[Tensor] = []
            for pair in pairs:
                tensors += pair
                entry = _unwatched(state, pair[0])
                for name in slots:
                    if (tensor := dict.get(entry, name)) is None:
                        tensor = entry[name] = _filled(name, pair[0], self._initial(name, group, entry))
                    tensors.append(tensor)
            return slots, tensors
        finally:
            context.trace = trace

    def _state_objects(self) -> Iterator[object]:
        for parameter, entry in dict.items(self.state):
            yield parameter
            yield from dict.values(entry)

    def _check_options(self, group: Group) -> None:
        kind = type(self).__name__
        for name in "capturable", "differentiable":
            if group.get(name):
                raise NotImplementedError(f"{kind} does not support {name}=True.")
        for name in NEVER_NEGATIVE:
            if name in self.defaults:
                check_range(kind, name, group[name])

    def _check_origin(self, saved_group: Group) -> None:
        if missing := [name for name in self._numbers if name not in saved_group]:
            raise ValueError(f"The loaded state has no {missing}, so {type(self).__name__} did not save it.")

    def _check_state(self, index: int, parameter: Tensor, entry: dict[str, Any]) -> None:
        for name, value in entry.items():
            if name == "step" and isinstance(value, int | float):
                entry[name] = _filled(name, parameter, value)
            elif isinstance(value, Tensor) and value._shape != (() if name == "step" else parameter._shape):
                raise ValueError(
                    f"The loaded {name!r} of parameter {index} has shape {value._shape}, but the parameter has "
                    f"{parameter._shape}. Give the optimizer the same parameters, in the same order, as when saving."
                )


def _filled(name: str, parameter: Tensor, value: float) -> Tensor:
    shape, dtype = ((), float32) if name == "step" else (parameter._shape, parameter.dtype)
    return wrap(from_array(np.broadcast_to(dtype.numpy.type(value), shape), dtype))


def check_range(kind: str, name: str, value: Any, limit: float | None = None, closed: bool = False) -> None:
    """Raise unless 0 ≤ value < limit, or with `closed` ≤ limit."""
    if isinstance(value, Tensor) and name == "lr":
        with untraced():
            value = value.item()
    if not isinstance(value, Real):
        raise TypeError(f"{kind}'s {name} must be a number, not the {type(value).__name__} {value!r}.")
    number = float(value)
    if not (number >= 0 and (limit is None or number < limit or (closed and number == limit))):
        bound = "" if limit is None else f" and {'at most' if closed else 'below'} {limit}"
        raise ValueError(f"{kind}'s {name} must be at least 0{bound}, not {value}.")


def options(arguments: dict[str, Any]) -> Group:
    """An optimizer's defaults, from the `locals()` of its constructor."""
    return {name: value for name, value in arguments.items() if name not in ("self", "params", "__class__")}
