"""Whether operations are recorded for differentiation. Each switch is a context manager and a decorator."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator
from functools import wraps
from typing import Any, TypeVar, cast

from rushlight.core.context import context

F = TypeVar("F", bound=Callable[..., Any])


def is_grad_enabled() -> bool:
    """Whether this thread records operations for differentiation."""
    return context.grad_enabled


class _GradMode:
    enabled: bool

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        mode = super().__new__(cls)
        if args and callable(args[0]):  # a decorator without parentheses
            return mode(args[0])
        return mode

    def __init__(self) -> None:
        self._outer: list[bool] = []  # a stack, since one object may be entered again inside itself

    def __enter__(self) -> None:
        self._outer.append(context.grad_enabled)
        context.grad_enabled = self.enabled

    def __exit__(self, *error: object) -> None:
        context.grad_enabled = self._outer.pop()

    def __call__(self, function: F) -> F:
        enabled = self.enabled

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return _call_with(enabled, function, args, kwargs)

        @wraps(function)
        def generate(*args: Any, **kwargs: Any) -> Any:
            return (yield from _resume_with(enabled, function(*args, **kwargs)))

        return cast(F, generate if inspect.isgeneratorfunction(function) else call)


def _call_with(enabled: bool, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    outer, context.grad_enabled = context.grad_enabled, enabled
    try:
        return function(*args, **kwargs)
    finally:
        context.grad_enabled = outer


def _resume_with(enabled: bool, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """The mode holds while the generator runs, and must not leak to its consumer in between."""
    resume: Callable[[Any], Any] = generator.send
    message: Any = None
    while True:
        try:
            item = _call_with(enabled, resume, (message,), {})
        except StopIteration as stop:
            return stop.value
        try:
            resume, message = generator.send, (yield item)
        except BaseException as error:
            resume, message = generator.throw, error


class no_grad(_GradMode):
    """Record nothing: results do not require gradients, and parameters may be changed in place."""

    enabled = False


class enable_grad(_GradMode):
    """Record operations again, inside `no_grad`."""

    enabled = True


class inference_mode(_GradMode):
    """`no_grad`, or with `mode=False` `enable_grad`. Its results are ordinary tensors."""

    enabled = False

    def __init__(self, mode: bool = True) -> None:
        super().__init__()
        self.enabled = not mode


class set_grad_enabled(_GradMode):
    """Switch recording on or off: from now on as a plain call, or for a block or a function."""

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled takes True or False, not {mode!r}.")
        super().__init__()
        self.enabled = mode
        self._before, context.grad_enabled = context.grad_enabled, mode

    def __enter__(self) -> None:
        self._outer.append(self._before)
        context.grad_enabled = self.enabled

    def __call__(self, function: F) -> F:
        context.grad_enabled = self._before
        return super().__call__(function)
