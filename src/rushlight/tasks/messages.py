"""What a task tells its user: errors, and notes on standard error. A doubt is a `warnings.warn`."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rushlight.data.errors import DataError

_SPEAKING = ContextVar("speaking", default=False)


class TaskError(DataError):
    """The data, the options or the run folder cannot be used. The message names the cause."""


@contextmanager
def speaking(progress: bool) -> Iterator[None]:
    token = _SPEAKING.set(progress)
    try:
        yield
    finally:
        _SPEAKING.reset(token)


def shows_progress() -> bool:
    """For the `progress` argument of `evaluate` and `predict`."""
    return _SPEAKING.get()


def say(text: str) -> None:
    """One line on standard error, unless the user asked for quiet."""
    if shows_progress():
        print(text, file=sys.stderr, flush=True)


def listed(items: Iterable[object], most: int = 8) -> str:
    """The first few, and a count of the rest."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
