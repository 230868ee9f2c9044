"""The error that every reader raises, and that the command line shows without a traceback."""

from __future__ import annotations

from collections.abc import Iterable
from os import PathLike
from pathlib import Path


class DataError(ValueError):
    """A user's file cannot be used. The message names the file, the place and the cause."""


def existing(data: str | PathLike[str]) -> Path:
    if not (path := Path(data)).exists():
        raise DataError(f"{path} does not exist.")
    return path


def listed(items: Iterable[object], most: int = 8) -> str:
    """The first few, and a count of the rest."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
