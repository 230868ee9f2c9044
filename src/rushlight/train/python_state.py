"""The Python numbers that a step's code can see. A trace fixes them, but a callback may change one."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from rushlight.core.tensor import Tensor
from rushlight.nn import Module

MAX_DEPTH = 6
MAX_ITEMS = 256  # a larger container holds data, not settings


def is_users(definition: Any) -> bool:
    return (definition.__module__ or "").partition(".")[0] != "rushlight"


def _neighbours(value: Any) -> Iterable[Any]:
    if isinstance(value, Module):  # its children are visited on their own
        return type(value).forward, *[item for name, item in vars(value).items() if not name.startswith("_")]
    if isinstance(value, FunctionType):
        names = value.__code__.co_names if is_users(value) else ()
        return *(value.__closure__ or ()), *map(value.__globals__.get, names)
    if isinstance(value, Tensor | ModuleType | type):
        return ()
    if isinstance(value, dict | list | tuple | set) and len(value) > MAX_ITEMS:
        return ()
    if isinstance(value, dict):
        return value.values()
    return vars(value).values() if getattr(value, "__dict__", None) else gc.get_referents(value)


def values_within_reach(roots: list[Any]) -> list[Any]:
    """The plain values in the roots' attributes, closures and the globals that they name."""
    found: list[Any] = []
    seen: set[int] = set()
    for _ in range(MAX_DEPTH):
        level, roots = roots, []
        for value in level:
            if isinstance(value, int | float | str | np.generic):
                found.append(value)
            elif id(value) not in seen:
                seen.add(id(value))
                roots += _neighbours(value)
    return found
