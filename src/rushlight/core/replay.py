"""Running a trace again: gather its inputs, run its plan, and put the results where the function would have."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import is_not
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ref

from rushlight.backends import cpu
from rushlight.backends.cpu.memory import Buffer
from rushlight.compiler.request import Replacement, Request
from rushlight.core import trees
from rushlight.core.data import fresh_number
from rushlight.core.evaluation import computed
from rushlight.core.tape import Step
from rushlight.core.tensor import Tensor, wrap
from rushlight.core.trace import Trace
from rushlight.graph.elementwise import IDENTITY
from rushlight.graph.node import DATA, PLACEHOLDER, Node
from rushlight.graph.program import Program, linearise

if TYPE_CHECKING:
    from rushlight.backends.cpu.executable import Executable

Source = Callable[[Sequence[Tensor]], Tensor]  # finds a tensor, given the call's arguments
MAX_LAYOUTS = 16
MAX_PREPARATIONS = 4  # each holds a few times the memory of its weights


class Recording(NamedTuple):
    """What a trace did to tensors that may be other objects on each call: arguments and gradients."""

    indirect: list[tuple[Source, Node, Node]]  # each one's placeholder and final value
    grads: list[tuple[Tensor, Node | None, Step | None, Any]]  # each new .grad, and a weak reference to it
    had_grads: list[tuple[Tensor, object]]  # with the form of each .grad that was read


def _form(grad: Tensor | Node | None) -> object:
    return None if grad is None else (grad.shape, grad.dtype)


def _argument(position: int, tensors: Sequence[Tensor]) -> Tensor:
    return tensors[position]


def _gradient(tensor: Tensor, _: Sequence[Tensor]) -> Any:
    return tensor._grad


def record_effects(trace: Trace, arguments: Sequence[tuple[int, Node, Node]]) -> Recording:
    """Take the nodes out of the trace's tensors and let go of those, so that any which stay alive have escaped."""
    recording = Recording([(partial(_argument, at), old, new) for at, old, new in arguments], [], [])
    for tensor, stand_in, node in trace.old_grads.values():
        recording.had_grads.append((tensor, _form(node)))
        if stand_in is not None and node is not None:
            recording.indirect.append((partial(_gradient, tensor), node, stand_in._read()))
    for key, (tensor, grad) in trace.grads.items():
        if key in trace.old_grads and grad is trace.old_grads[key][1]:
            continue
        if grad is None:
            recording.grads.append((tensor, None, None, None))
        else:
            recording.grads.append((tensor, grad._read(), grad._tape(), ref(grad)))
            trace.reusable &= grad._tape() is None and grad._storage in trace.created
    trace.old_grads, trace.grads = {}, {}
    return recording


_preparations: dict[Executable, tuple[list[Node], list[Buffer]]] = {}


def _prepared(preparation: Executable, weights: list[Node], inputs: list[Buffer]) -> list[Buffer]:
    """What a plan makes of its weights, computed again only when they change. Holding their nodes keeps them from
    being overwritten in place, so the same nodes mean the same values."""
    known = _preparations.pop(preparation, None)
    if known is None or any(map(is_not, known[0], weights)):
        known = weights, []
        while len(_preparations) >= MAX_PREPARATIONS:
            del _preparations[next(iter(_preparations))]
        preparation.run(inputs, partial(known[1].__setitem__, slice(None)))
    _preparations[preparation] = known
    return known[1]


class Replay:
    """A trace that can be repeated. Its methods are called with the engine's lock held and nothing pending."""

    def __init__(
        self, trace: Trace, recording: Recording, results: list[Node], structure: trees.Structure, order: list[int]
    ) -> None:
        self.structure = structure
        self.order = order  # for each tensor in the structure, its place among the results
        self.guards = trace.guards
        self.rebindings = Tensor.rebindings
        self.watched = list(trace.watched.values())
        self.had_grads = recording.had_grads
        self.read_grads = {id(tensor) for tensor, _ in recording.had_grads}
        self.storages = list(trace.inputs)
        self.getters = [(getter, node.dtype) for node, getter, _ in trace.lives]
        self.sources = [source for source, _, _ in recording.indirect]
        self.rewritten = [source for source, old, new in recording.indirect if new is not old]
        self.written = list(trace.writes)
        self.succeeded = [storage for storage in self.written if storage in trace.inputs]
        self.touched = {*trace.inputs, *trace.writes}
        tensors = [tensor for tensor, _ in self.watched] + [tensor for tensor, _, _, _ in recording.grads]
        for storage in *self.touched, *[tensor._storage for tensor in tensors]:
            storage.traced = True
        self.cleared = [tensor for tensor, node, _, _ in recording.grads if node is None]
        self.graded = [tensor for tensor, node, _, _ in recording.grads if node is not None]

        # Each value gets an output of its own, in the order: results, gradients, arguments, storages, checks.
        values = [*results, *[node for _, node, _, _ in recording.grads if node is not None]]
        values += [new for _, old, new in recording.indirect if new is not old]
        roots = [IDENTITY(node) for node in (*values, *trace.writes.values(), *trace.checks)]
        stand_ins = [
            *trace.inputs.values(),
            *[node for node, _, _ in trace.lives],
            *[old for _, old, _ in recording.indirect],
        ]
        numbers, self.lines, _ = linearise([*stand_ins, *roots])
        self.constants = [node for node in numbers if node.op is DATA]
        if sum(node.op is PLACEHOLDER for node in numbers) != len(stand_ins):
            raise RuntimeError("A compiled function used a tensor that was made inside a trace that failed.")
        self.outputs = tuple(numbers[root] for root in roots)
        self.counts = len(results), len(values)
        self.replacements = tuple(
            Replacement(line, numbers[trace.inputs[storage]], True)
            for storage, line in zip(self.written, self.outputs[len(values) :])
            if storage in trace.inputs
        )
        self.steady = 0 if self.written or self.graded or self.rewritten else len(self.storages)
        self.plans: dict[object, Executable] = {}

    def holds(self) -> bool:
        """Whether everything that the function's Python code depended on is as it was."""
        for getter, value in self.guards:
            if getter() != value:
                return False
        for tensor, edge in self.watched:
            if tensor._edge is not edge:
                return False
        for tensor, had in self.had_grads:
            if _form(tensor._grad) != had:
                return False
        return self.rebindings == Tensor.rebindings

    def separate(self, tensors: Sequence[Tensor]) -> bool:
        """Whether no write can reach a value by a way that the trace did not see."""
        storages = [source(tensors)._storage for source in self.sources]
        for source in self.rewritten:
            storage = source(tensors)._storage
            if storage in self.touched or storages.count(storage) > 1:
                return False
        return not any(storage in self.touched and storage in self.written for storage in storages)

    def run(self, tensors: Sequence[Tensor], numbers: list[Node] | None = None) -> Any:
        others = numbers if numbers is not None else [fresh_number(getter(), dtype) for getter, dtype in self.getters]
        others += [computed(source(tensors)._read()) for source in self.sources]
        for storage in self.storages:
            if storage.node.op is not DATA:
                storage.node = computed(storage.node)
        for storage in self.succeeded:  # the plan overwrites these
            storage.make_private()
        nodes = [storage.node for storage in self.storages] + others
        plan = self._plan(tuple([node.attrs for node in nodes]))
        for tensor in self.graded:  # as zero_grad would have: the new gradients can then take their memory
            tensor._grad = tensor._grad if id(tensor) in self.read_grads else None
        results: list[Tensor] = []
        inputs = [node.data for node in nodes + self.constants]
        if plan.preparation is not None:
            inputs += _prepared(plan.preparation, nodes[: self.steady], inputs)
        plan.run(inputs, partial(self._commit, plan, tensors, results))
        return trees.unflatten(self.structure, map(results.__getitem__, self.order))

    def _plan(self, layouts: tuple[Any, ...]) -> Executable:
        key = cpu.state.mode, layouts
        plan = self.plans.get(key)
        if plan is None:
            if len(self.plans) >= MAX_LAYOUTS:
                self.plans.clear()
            lines = *[(DATA, layout) for layout in layouts], *self.lines[len(layouts) :]
            plan = self.plans[key] = cpu.plan_for(Request(Program(lines, self.outputs), self.replacements, self.steady))
        return plan

    def _commit(
        self, plan: Executable, tensors: Sequence[Tensor], results: list[Tensor], buffers: list[Buffer]
    ) -> None:
        returned, fresh = self.counts
        for storage, layout, buffer in zip(self.written, plan.layouts[fresh:], buffers[fresh:]):
            if storage.node.data is not buffer:
                storage.node = Node(DATA, (), layout, layout[0], layout[1], buffer)
        made = [
            wrap(Node(DATA, (), each, each[0], each[1], buffer)) for each, buffer in zip(plan.layouts[:fresh], buffers)
        ]
        for source, value in zip(self.rewritten, made[returned + len(self.graded) :]):
            source(tensors).detach()._write(value)
        for tensor in self.cleared:
            tensor._grad = None
        for tensor, grad in zip(self.graded, made[returned:]):
            tensor._grad = grad
        results[:] = made[:returned]
