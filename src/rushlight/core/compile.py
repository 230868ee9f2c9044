"""`compile`: run a function's Python code once, and from then on only its plan."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial, update_wrapper
from typing import Any, TypeVar, cast
from weakref import ref

from rushlight.core import trees
from rushlight.core.context import context
from rushlight.core.evaluation import engine, settle
from rushlight.core.replay import Recording, Replay, record_effects
from rushlight.core.tensor import Tensor, wrap
from rushlight.core.trace import Trace, placeholder, tracing
from rushlight.graph.elementwise import IDENTITY
from rushlight.graph.node import Node

F = TypeVar("F", bound=Callable[..., Any])
MAX_SIGNATURES = 1024
MAX_TRACES = 8  # for one signature: training and evaluation modes, frozen layers, and so on


class _Identity:
    """Stands for a tensor in a signature. A gradient must reach that very tensor, so no other may take its place."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __hash__(self) -> int:
        return id(self.tensor)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.tensor is self.tensor


def _about(tensor: Tensor) -> Hashable:
    return (tensor._shape, tensor.dtype) if tensor._tape() is None else _Identity(tensor)


class Compiled:
    """A function or module, with the traces made of it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"compile takes a function or a module, not {type(function).__name__}.")
        self.__dict__.update(_function=function, _replays={}, _unrepeatable={}, traces=0)
        update_wrapper(self, function, updated=())

    def __getattr__(self, name: str) -> Any:
        """A compiled module still has its parameters, its modes and its state."""
        if name == "_function":
            raise AttributeError(name)
        return getattr(self._function, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__ or name.startswith("__"):
            self.__dict__[name] = value
        else:
            setattr(self._function, name, value)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else partial(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._function,)

    def train(self, mode: bool = True) -> Compiled:
        self._function.train(mode)
        return self

    def eval(self) -> Compiled:
        return self.train(False)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if context.trace is not None:
            return self._function(*args, **kwargs)
        tensors: list[Tensor] = []
        structure = trees.flatten((args, kwargs), tensors, _about)
        key = structure, context.grad_enabled
        try:
            replays = self._replays.get(key, ())
        except TypeError:  # an array, or another argument that could change unseen
            return self._function(*args, **kwargs)
        if context.pending or context.checks:
            settle()
        with engine.lock:
            for replay in replays:
                if replay.holds():
                    if replay.separate(tensors):
                        return replay.run(tensors)
                    return self._function(*args, **kwargs)
        # The first call may only have set something up, so a function gets two chances to be repeatable.
        if self._unrepeatable.get(key, 0) > 1 or any(tensor.grad_fn for tensor in tensors):
            return self._function(*args, **kwargs)
        return self._trace(key, tensors, (args, kwargs))

    def _trace(self, key: Any, tensors: list[Tensor], given: Any) -> Any:
        self.traces += 1
        if len(self._replays) + len(self._unrepeatable) >= MAX_SIGNATURES:
            self._replays.clear()
            self._unrepeatable.clear()
        trace = Trace(fixes_numbers=False)
        with tracing(trace):
            passed = [each if each._edge is not None else wrap(placeholder(each)) for each in tensors]
            arguments = [
                (at, each._storage.node, each._storage) for at, each in enumerate(passed) if each._edge is None
            ]
            copies = trees.unflatten(key[0], iter(passed))
            results: list[Tensor] = []
            structure = trees.flatten(self._function(*copies[0], **copies[1]), results)
            if trees.flatten(copies, [], id) != trees.flatten(trees.unflatten(key[0], iter(passed)), [], id):
                trace.reusable = False
                _copy_changes(given, copies)
            values = [(result._read(), result._tape(), ref(result)) for result in results]
            recording = record_effects(trace, [(at, old, storage.node) for at, old, storage in arguments])
        aliases = _restore_aliases(results, passed, tensors, trace)
        on_tape = not trace.ran_backward and any(edge is not None for _, edge, _ in values)
        del passed, arguments, copies, results
        # A tensor that outlives the call was put somewhere by Python code, which a replay would not do again.
        if trace.reusable and not on_tape and not aliases and not trace.created and _is_plain(structure):
            replay = Replay(trace, recording, [node for node, _, _ in values], structure)
            with engine.lock:
                self._replays[key] = [replay, *self._replays.get(key, ())][:MAX_TRACES]
                self._unrepeatable.pop(key, None)
                if replay.separate(tensors):
                    return replay.run(tensors, [node for _, _, node in trace.lives])
                return self._function(*given[0], **given[1])
        self._unrepeatable[key] = self._unrepeatable.get(key, 0) + 1
        _make_real(trace, recording, tensors)
        return trees.unflatten(
            structure, iter([weak() if weak() is not None else wrap(node, edge) for node, edge, weak in values])
        )


def _restore_aliases(results: list[Tensor], passed: list[Tensor], given: list[Tensor], trace: Trace) -> list[Tensor]:
    """The results that share memory with an argument or an outside tensor, made to share it with the real one."""
    originals = {stand_in._storage: tensor for stand_in, tensor in zip(passed, given) if stand_in is not tensor}
    aliases = [each for each in results if each._storage in originals or each._storage not in trace.created]
    for alias in aliases:
        if alias._storage in originals:
            real = originals[alias._storage].detach()
            for move in alias._view.moves if alias._view else ():
                real = real._viewed(*move)
            alias._become(real, alias._edge)
    return aliases


def _is_plain(structure: trees.Structure) -> bool:
    """Whether a result holds, beside tensors, only values that can be handed out again."""
    if structure[0] is None:
        return structure[1] is None or isinstance(structure[1], bool | int | float | str | tuple)
    return structure[0] is Tensor or all(map(_is_plain, structure[2:]))


def _copy_changes(given: Any, changed: Any) -> None:
    """The function was passed copies of lists and dictionaries. What it did to them belongs in the originals."""
    for original, copy in [*zip(given[0], changed[0]), *[(given[1][name], changed[1][name]) for name in given[1]]]:
        if type(original) is list:
            original[:] = copy
        elif isinstance(original, dict) and original is not copy:
            original.clear()
            original.update(copy)


def _bind(stand_in: Node, value: Node) -> None:
    stand_in.op, stand_in.attrs, stand_in.args = IDENTITY, None, (value,)


def _make_real(trace: Trace, recording: Recording, tensors: Sequence[Tensor]) -> None:
    """Leave everything as the plain function would have: the trace's nodes become pending nodes like any other."""
    for storage, stand_in in trace.inputs.items():
        _bind(stand_in, storage.node)
    for stand_in, _, value in trace.lives:
        _bind(stand_in, value)
    for source, stand_in, _ in recording.indirect:
        _bind(stand_in, source(tensors)._read())
    context.pending += [ref(storage) for storage in trace.created]
    context.checks += trace.checks
    for storage, node in trace.writes.items():
        storage.write(node)
    for source, stand_in, node in recording.indirect:
        if node is not stand_in:
            source(tensors).detach()._write(wrap(node))
    for tensor, node, edge, weak in recording.grads:
        kept = weak and weak()
        tensor._grad = None if node is None else kept if kept is not None else wrap(node, edge)


def compile(function: F | None = None) -> F:
    """A function or module that gives the same results as `function`, without building its graph again each call.

    It is traced again for new shapes, new Python arguments, a change of mode, or frozen parameters, and it follows
    learning rates, loaded weights and random numbers. It may contain `zero_grad`, `backward`, clipping and
    `optimizer.step`; after a `backward` inside it, its results carry no gradient. Reading a tensor's value or stepping
    a scheduler inside it raises. Other Python state is read when it traces.

    A function whose results are still to be differentiated, or which stores a tensor in a Python object, keeps
    running its Python code, at the speed of a plain loop.
    """
    return cast(F, Compiled if function is None else Compiled(function))
