"""Results go to standard output. Warnings and errors go to standard error, each as one message."""

from __future__ import annotations

import io
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NoReturn

import typer

INTERRUPTED = 130  # as a shell reports Ctrl-C


def use_utf8() -> None:
    """Windows would write redirected output in a code page that lacks most file names' letters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def show(values: Mapping[str, object]) -> None:
    """One name and value on each line."""
    width = max(map(len, values))
    for name, value in values.items():
        print(f"{name:{width}}  {value:.4f}" if isinstance(value, float) else f"{name:{width}}  {value}")


def _fail(message: str, status: int = 1) -> NoReturn:
    print(message, file=sys.stderr)
    raise typer.Exit(status)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"Warning: {message}", file=sys.stderr)


@contextmanager
def reported(interrupted: str = "Interrupted.") -> Iterator[None]:
    """End with a message where the input or the machine is at fault. A fault of Rushlight's keeps its traceback."""
    from rushlight.backends.cpu import get_num_threads
    from rushlight.data.idx import IdxError
    from rushlight.tasks import TaskError
    from rushlight.train import CheckpointError, NonFiniteError

    try:
        get_num_threads()  # reads RUSHLIGHT_THREADS, which would otherwise fail in the middle of something else
    except ValueError as error:
        _fail(f"Error: {error}")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            yield
    except (TaskError, IdxError, CheckpointError) as error:
        _fail(f"Error: {error}")
    except NonFiniteError as error:
        _fail(f"Error: {error} Start again with a lower --lr, and --overwrite.")
    except MemoryError as error:
        _fail(f"Error: {str(error) or 'Out of memory.'} Use a smaller --batch-size or fewer images.")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        _fail(" ".join(["Error:", cause, *getattr(error, "__notes__", ())]))
    except KeyboardInterrupt:
        _fail(interrupted, INTERRUPTED)
