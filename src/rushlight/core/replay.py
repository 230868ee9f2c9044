"""Running a trace again: gather its inputs, run its plan, and put the results where the function would have."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ref

from rushlight.backends import cpu
from rushlight.backends.cpu.memory import Buffer
from rushlight.compiler.request import Replacement, Request
from rushlight.core import trees
from rushlight.core.data import fresh_number
from rushlight.core.deferred import DeferredTape
from rushlight.core.evaluation import computed
from rushlight.core.preparation import Prepared, prepared
from rushlight.core.tape import Step, Taped
from rushlight.core.tensor import Moves, Tensor, wrap
from rushlight.core.trace import Announced, Trace, announcements
from rushlight.graph.elementwise import IDENTITY
from rushlight.graph.node import DATA, PLACEHOLDER, Node
from rushlight.graph.program import Program, linearise

if TYPE_CHECKING:
    from rushlight.backends.cpu.executable import Bound, Executable

Source = Callable[[Sequence[Tensor]], Tensor]  # finds a tensor, given the call's arguments
MAX_LAYOUTS = 16
_node_of, _edge_of, _layout_of, _data_of = map(attrgetter, ("node", "_edge", "attrs", "data"))


class Recording(NamedTuple):
    """What a trace did to tensors that may be other objects on each call: arguments and gradients."""

    indirect: list[tuple[Source, Node, Node]]  # each one's placeholder and final value
    grads: list[tuple[Tensor, Node | None, Step | None, Any]]  # each new .grad, and a weak reference to it
    had_grads: list[tuple[Tensor, object]]  # with the form of each .grad that was read

    def has_effects(self) -> bool:
        return bool(self.grads) or any(new is not old for _, old, new in self.indirect)


def _form(grad: Tensor | Node | None) -> object:
    return None if grad is None else (grad.shape, grad.dtype)


def _tensor(layout: Any, buffer: Buffer, edge: Step | None = None) -> Tensor:
    return wrap(Node(DATA, (), layout, layout[0], layout[1], buffer), edge)


def _gradient(tensor: Tensor, _: Sequence[Tensor]) -> Any:
    return tensor._grad


def record_effects(trace: Trace, arguments: Sequence[tuple[int, Node, Node]]) -> Recording:
    """Take the nodes out of the trace's tensors and let go of those, so that any which stay alive have escaped."""
    recording = Recording([(itemgetter(at), old, new) for at, old, new in arguments], [], [])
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


class Delivery(NamedTuple):
    """How a plan's results become the function's."""

    structure: trees.Structure
    order: list[int]  # for each tensor in the structure, its place among the plan's results followed by the views
    views: list[tuple[int, Moves]]  # of which result

    def __call__(self, results: list[Tensor]) -> Any:
        for place, moves in self.views:
            view = results[place].detach()
            for move in moves:
                view = view._viewed(*move)
            results.append(view.detach())
        return trees.unflatten(self.structure, map(results.__getitem__, self.order))


class _Ready(NamedTuple):
    """A plan with its weights in place, which serves while the layouts of the other inputs stay as they were."""

    layouts: list[Any]
    prepared: ref[Prepared]
    plan: Bound


class Replay:
    """A trace that can be repeated. Its methods are called with the engine's lock held and nothing pending."""

    def __init__(
        self,
        trace: Trace,
        recording: Recording,
        results: list[Taped],
        steps: list[Step] | None,
        delivery: Delivery,
    ) -> None:
        self.deliver = delivery
        self.guards = [each for each in trace.guards if not isinstance(each[0], Announced)]
        self.all_guards = trace.guards
        self.announcement: object = None  # the latest at which all the guards were seen to hold
        self.rebindings = Tensor.rebindings
        self.watched = [tensor for tensor, _ in trace.watched.values()]
        self.edges = [edge for _, edge in trace.watched.values()]
        self.had_grads = recording.had_grads
        self.read_grads = {id(tensor) for tensor, _ in recording.had_grads}
        self.storages = list(trace.inputs)
        self.getters = [(getter, node.dtype) for node, getter, _ in trace.lives]
        self.sources = [source for source, _, _ in recording.indirect]
        self.rewritten = [source for source, old, new in recording.indirect if new is not old]
        self.written = list(trace.writes)
        self.succeeded = [storage for storage in self.written if storage in trace.inputs]
        self.touched = {*trace.inputs, *trace.writes}
        tensors = self.watched + [tensor for tensor, _, _, _ in recording.grads]
        for storage in *self.touched, *[tensor._storage for tensor in tensors]:
            storage.traced = True
        self.cleared = [tensor for tensor, node, _, _ in recording.grads if node is None]
        self.graded = [tensor for tensor, node, _, _ in recording.grads if node is not None]

        # Each value gets an output of its own, in the order: results, gradients, arguments, storages, checks.
        values = [
            *[result.node for result in results],
            *[node for _, node, _, _ in recording.grads if node is not None],
        ]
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
        self.steady = 0 if self.written or recording.has_effects() else len(self.storages)
        self.plans: dict[object, Executable] = {}
        self.ready: _Ready | None = None
        self.tape = None if steps is None else DeferredTape(steps, stand_ins, results)

    def holds(self) -> bool:
        """Whether everything that the function's Python code depended on is as it was."""
        latest = announcements.latest
        for getter, value in self.guards if latest is self.announcement else self.all_guards:
            if getter() != value:
                return False
        self.announcement = latest
        if list(map(_edge_of, self.watched)) != self.edges:
            return False
        for tensor, had in self.had_grads:
            if _form(tensor._grad) != had:
                return False
        return self.rebindings == Tensor.rebindings

    def serves(self, tensors: Sequence[Tensor]) -> bool:
        """Whether no write can reach a value by a way that the trace did not see, and no work would be done twice."""
        if self.steady:
            return self.tape is None or not self.tape.used
        storages = [source(tensors)._storage for source in self.sources]
        for source in self.rewritten:
            storage = source(tensors)._storage
            if storage in self.touched or storages.count(storage) > 1:
                return False
        return not any(storage in self.touched and storage in self.written for storage in storages)

    def run(self, tensors: Sequence[Tensor], numbers: list[Node] | None = None) -> Any:
        others = numbers or []
        if self.getters and numbers is None:
            others = [fresh_number(getter(), dtype) for getter, dtype in self.getters]
        for source in self.sources:
            node = source(tensors)._read()
            others.append(node if node.op is DATA else computed(node))
        if self.steady:
            return self._evaluate(others)
        self._compute_storages()
        for storage in self.succeeded:  # the plan overwrites these
            storage.make_private()
        nodes = list(map(_node_of, self.storages)) + others
        plan = self._plan(tuple([node.attrs for node in nodes]))
        for tensor in self.graded:  # as zero_grad would have: the new gradients can then take their memory
            tensor._grad = tensor._grad if id(tensor) in self.read_grads else None
        results: list[Tensor] = []
        inputs = [node.data for node in nodes + self.constants]
        plan.run(inputs, partial(self._commit, plan, tensors, results))
        return self.deliver(results)

    def _compute_storages(self) -> None:
        for storage in self.storages:
            if storage.node.op is not DATA:
                storage.node = computed(storage.node)

    def _evaluate(self, others: list[Node]) -> Any:
        """Run a trace that changes nothing. Its latency counts, so the weights are only compared with the last ones."""
        ready, layouts = self.ready, [cpu.state.mode, *map(_layout_of, others)]
        known = ready.prepared() if ready is not None and ready.layouts == layouts else None
        if ready is None or known is None or known.weights != list(map(_node_of, self.storages)):
            self._compute_storages()
            weights = list(map(_node_of, self.storages))
            plan = self._plan(tuple([node.attrs for node in weights + others]))
            inputs = [node.data for node in weights + others + self.constants]
            known = prepared(plan, self.storages, weights, inputs)
            ready = self.ready = _Ready(layouts, ref(known), plan.bound(inputs + known.buffers, len(weights)))
        buffers = ready.plan.run(map(_data_of, others))
        edges = repeat(None) if self.tape is None else self.tape.record(known.weights + others)
        return self.deliver(list(map(_tensor, ready.plan.layouts, buffers[: self.counts[0]], edges)))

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
        made = list(map(_tensor, plan.layouts[:fresh], buffers))
        for source, value in zip(self.rewritten, made[returned + len(self.graded) :]):
            source(tensors).detach()._write(value)
        for tensor in self.cleared:
            tensor._grad = None
        for tensor, grad in zip(self.graded, made[returned:]):
            tensor._grad = grad
        results[:] = made[:returned]
