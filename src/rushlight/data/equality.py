"""Numbering equal values alike."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np


def codes(values: Iterable[Any]) -> np.ndarray:
    """Equal values get equal numbers, from 0 in the order in which they first appear."""
    seen: dict[Any, int] = {}
    return np.fromiter((seen.setdefault(value, len(seen)) for value in values), np.int64)


def joint_codes(columns: Iterable[Iterable[Any]], count: int) -> np.ndarray:
    """A number from 0 that only rows share which are equal in every column. No column is read once all rows differ."""
    found = np.zeros(count, np.int64)
    for column in columns:
        if found.max(initial=0) == count - 1:
            break
        found = np.unique(found * count + codes(column), return_inverse=True)[1]
    return found
