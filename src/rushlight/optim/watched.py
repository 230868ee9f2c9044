"""Dictionaries that tell `compile` how they are used, so that an optimizer written in plain Python stays right."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core.context import context
from rushlight.core.tensor import Tensor
from rushlight.core.trace import guard, side_effect

_ABSENT = object()


def guard_identity(objects: Callable[[], Any]) -> None:
    """Trace again when `objects()` yields other objects. Tensors cannot be compared with ==."""
    if context.trace is not None:
        # The default keeps the objects alive, so that no new one can take an old one's id.
        guard(lambda kept=list(objects()): list(map(id, objects())))  # type: ignore[misc]  # noqa: B008


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or value is _ABSENT or isinstance(value, int | float | str)


def _reading_keys(method: Callable[..., Any]) -> Any:
    def read(self: Watched, *args: Any) -> Any:
        guard_identity(lambda: dict.keys(self))
        return method(self, *args)

    return read


def _reading_all(method: Callable[..., Any]) -> Any:
    def read(self: Watched) -> Any:
        if context.trace is not None:
            for key in self:
                self._watch(key)
        return method(self)

    return read


def _writing(method: Callable[..., Any]) -> Any:
    def write(self: Watched, *args: Any, **kwargs: Any) -> Any:
        side_effect()
        return method(self, *args, **kwargs)

    return write


class Watched(dict[Any, Any]):
    """A trace that reads an entry holds only while the entry stays the same; one that writes is not used again."""

    def _watch(self, key: Any) -> None:
        def current() -> Any:
            return dict.get(self, key, _ABSENT)

        value = current()
        if _is_plain(value):
            guard(lambda: _is_plain(current()) and (current(),))
        elif isinstance(value, Tensor | Watched):
            guard_identity(lambda: (current(),))
        elif isinstance(key, str) and key == "params":
            guard_identity(current)
        else:  # a list or an array can be changed without our seeing it
            side_effect()

    def __getitem__(self, key: Any) -> Any:
        value = dict.__getitem__(self, key)
        if context.trace is not None:
            self._watch(key)
        return value

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    __contains__ = _reading_keys(dict.__contains__)
    __iter__ = _reading_keys(dict.__iter__)
    __len__ = _reading_keys(dict.__len__)
    keys = _reading_keys(dict.keys)
    values = _reading_all(dict.values)
    items = _reading_all(dict.items)
    copy = _reading_all(dict.copy)
    __setitem__ = _writing(dict.__setitem__)
    __delitem__ = _writing(dict.__delitem__)
    __ior__ = _writing(dict.__ior__)
    update = _writing(dict.update)
    pop = _writing(dict.pop)
    popitem = _writing(dict.popitem)
    clear = _writing(dict.clear)


class State(Watched):
    """What an optimizer keeps for each parameter. A parameter's entry starts empty."""

    def __missing__(self, parameter: Tensor) -> Watched:
        entry = Watched()
        dict.__setitem__(self, parameter, entry)
        return entry
