"""Lets a training loop learn what the losses inside a user's function were averaged over."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from rushlight.core.tensor import Tensor


class Decision(NamedTuple):
    """What a classification loss was given: scores for classes along axis 1, or for yes against no."""

    kind: Literal["classes", "logits", "probabilities"]
    scores: Tensor
    target: Tensor
    weight: Tensor | None = None  # of each class
    ignore_index: int = -100


class LossCall(NamedTuple):
    result: Tensor
    reduction: str
    terms: int  # what a mean divides by, unless class indices ignore or weight some of them
    decision: Decision | None


class _Listener(threading.local):
    calls: list[LossCall] | None = None


_listener = _Listener()


def reported(result: Tensor, reduction: str, terms: int, decision: tuple[Any, ...] | None) -> Tensor:
    """`result`, after telling whoever listens how it was made. `decision` holds the fields of a `Decision`."""
    if _listener.calls is not None:
        _listener.calls.append(LossCall(result, reduction, terms, None if decision is None else Decision(*decision)))
    return result


@contextmanager
def loss_calls() -> Iterator[list[LossCall]]:
    """The built-in losses that this thread computes inside the block."""
    calls: list[LossCall] = []
    outer, _listener.calls = _listener.calls, calls
    try:
        yield calls
    finally:
        _listener.calls = outer
