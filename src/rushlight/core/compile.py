"""`compile`: run a function's Python code once, and from then on only its plan."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import lru_cache, partial, update_wrapper
from typing import Any, TypeVar, cast

from rushlight.core import trees
from rushlight.core.context import context
from rushlight.core.evaluation import engine, settle
from rushlight.core.replay import Replay
from rushlight.core.signature import about, contents, is_module, objects_in
from rushlight.core.tensor import Tensor
from rushlight.core.traced_call import TracedCall

F = TypeVar("F", bound=Callable[..., Any])
MAX_SIGNATURES = 1024
MAX_TRACES = 8  # for one signature: training and evaluation modes, frozen layers, and so on


class _Entry:
    """The replays for one signature, and the number of calls since one of them last served."""

    __slots__ = ("keeps_arguments", "misses", "replays")

    def __init__(self) -> None:
        self.replays: list[Replay] = []
        self.misses = 0
        self.keeps_arguments = False  # whether a call was seen to write to none of them

    def puts_off_tracing(self) -> bool:
        """What keeps missing is traced only at powers of two. Its first calls may only have set something up."""
        waits = self.misses & (self.misses - 1) != 0
        self.misses += waits
        return waits


class Compiled:
    """A function, with the traces made of it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"compile takes a function or a module, not {type(function).__name__}.")
        update_wrapper(self, function, updated=())
        self.traces = 0
        self._function = function
        self._entries: dict[Hashable, _Entry] = {}
        self._is_method = False

    def __set_name__(self, owner: type, name: str) -> None:
        self._is_method = True

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else partial(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._function,)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if context.trace is not None:
            return self._function(*args, **kwargs)
        tensors: list[Tensor] = []
        key = trees.key_of_call(args, kwargs, tensors, about), context.grad_enabled
        try:
            entry = self._entries.get(key)
        except TypeError:  # an array, or another argument that could change unseen
            return self._function(*args, **kwargs)
        backlog = context.backlog
        if backlog.pending or backlog.checks:
            settle()
        if entry is not None:
            with engine.lock:
                for replay in entry.replays:
                    if replay.holds():
                        entry.misses = 0
                        if replay.serves(tensors):
                            return replay.run(tensors)
                        return self._function(*args, **kwargs)
            if entry.puts_off_tracing():
                return self._function(*args, **kwargs)
        return self._miss(key, tensors, args, kwargs)

    def _miss(self, key: Any, tensors: list[Tensor], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        plain = partial(self._function, *args, **kwargs)
        # A method's `self` is Python state like any other, and is read when it traces.
        describe = partial(contents, objects_in(trees.flatten((args[self._is_method :], kwargs), [])))
        attributes = describe()
        if attributes is None or any(tensor.grad_fn for tensor in tensors):
            return plain()
        with engine.lock:
            entry = self._entries.get(key)
            if entry is None:
                if len(self._entries) >= MAX_SIGNATURES:
                    del self._entries[next(iter(self._entries))]
                entry = self._entries[key] = _Entry()
                if any(tensor._edge is not None for tensor in tensors):
                    entry = None  # not yet: a replay would keep those alive, and most are never passed again
        if entry is None:
            return plain()
        if not entry.keeps_arguments and len({tensor._storage for tensor in tensors}) < len(tensors):
            # A trace takes its arguments to be apart, which holds for those that share memory only if none is written.
            nodes = [tensor._storage.node for tensor in tensors]
            result = plain()
            entry.keeps_arguments = all(tensor._storage.node is node for tensor, node in zip(tensors, nodes))
            return result
        self.traces += 1
        call = TracedCall(self._function, (args, kwargs), trees.flatten((args, kwargs), []), tensors)
        entry.misses += 1
        if attributes:
            call.trace.guards.append((describe, attributes))
        replay = call.replay()
        if replay is None:
            return call.make_real()
        with engine.lock:
            entry.replays = [replay, *entry.replays][:MAX_TRACES]
            if replay.serves(tensors):
                return replay.run(tensors, [node for _, _, node in call.trace.lives])
        return plain()


class _CompiledModule:
    """Mixed into a module's class. An instance shares the module's attributes, and differs only in being called."""

    _compiled: Compiled

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.__bases__[1](*args, **kwargs)  # as when a container is sliced

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._compiled.__call__(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return compile, (self.__wrapped__,)

    @property
    def __wrapped__(self) -> Any:
        return self._compiled._function

    @property
    def traces(self) -> int:
        return self._compiled.traces


@lru_cache(maxsize=256)
def _compiled_class(base: type) -> type:
    return type(base.__name__, (_CompiledModule, base), {"__slots__": ("_compiled",), "__module__": base.__module__})


def compile(function: F | None = None) -> F:
    """A function or module that gives the same results as `function`, without building its graph again each call.

    It is traced again for new shapes, new Python arguments, a change of mode, or frozen parameters, and it follows
    learning rates, loaded weights and random numbers. It may contain `zero_grad`, `backward`, clipping and
    `optimizer.step`; results that such a `backward` went through come back detached. Reading a tensor's value or
    stepping a scheduler inside it raises. Other Python state is read when it traces.

    It keeps running its Python code, at the speed of a plain loop, if its results are differentiated outside it, if
    one is a view of an argument, if it stores a tensor in a Python object, or if it is passed an array or an object
    that holds tensors. Its `traces` attribute counts the calls that were traced.
    """
    if function is None:
        return cast(F, compile)
    if isinstance(function, Compiled | _CompiledModule):
        return cast(F, function)
    if not is_module(function):
        return cast(F, Compiled(function))
    kind: type = type(function)
    twin: Any = object.__new__(_compiled_class(kind))
    object.__setattr__(twin, "__dict__", function.__dict__)
    object.__setattr__(twin, "_compiled", Compiled(function))
    return cast(F, twin)
