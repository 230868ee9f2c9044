"""Computing a pending graph: which of its nodes are kept, which inputs may be overwritten, and by which plan.

A graph is first outlined, which is quick. All else follows from its outline, and is remembered.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from sys import getrefcount
from typing import TYPE_CHECKING, Any, NamedTuple

from rushlight.backends import cpu
from rushlight.backends.cpu.memory import Buffer
from rushlight.compiler.request import Replacement, Request
from rushlight.core.context import Journal
from rushlight.core.data import owns_memory
from rushlight.graph.dtypes import bool_
from rushlight.graph.node import DATA, PLACEHOLDER, Node
from rushlight.graph.program import CALL, Call, Program, linearise

if TYPE_CHECKING:
    from rushlight.backends.cpu.executable import Executable

MAX_OUTLINES = 4096
MAX_WORDS = 2**22  # of the remembered outlines and their plans together

# A node that a write replaced; and for an input, its successor, its references, and whether it owns its memory.
Write = tuple[int, int | None, int, bool]


class _Schedule(NamedTuple):
    plan: Executable
    inputs: list[int]  # places among the outline's nodes
    outputs: list[int]


class _Known:
    def __init__(self) -> None:
        self.schedules: dict[tuple[Any, ...], _Schedule] = {}
        self.words = 0

    def add(self, outline: tuple[Any, ...], schedule: _Schedule) -> None:
        words = len(outline) + len(schedule.plan.words)
        if len(self.schedules) >= MAX_OUTLINES or self.words + words > MAX_WORDS:
            self.schedules, self.words = {}, 0
        self.schedules[outline] = schedule
        self.words += words


known = _Known()


def compute(roots: Iterable[Node], journal: Journal) -> None:
    """Turn the roots into DATA, and so too each node on the way that something else holds. Hold the engine's lock."""
    nodes, outline, references, writes = _outline(roots, journal)
    if not nodes:
        return
    key = tuple(outline)
    schedule = known.schedules.get(key)
    if schedule is None:
        schedule = _schedule(nodes, len(nodes) - len(references), references, writes)
        known.add(key, schedule)
    plan, input_places, output_places = schedule
    inputs = []
    for place in input_places:
        inputs.append(nodes[place].data)
    plan.run(inputs, _realise, (nodes, output_places))


def _realise(subject: tuple[list[Node], list[int]], layouts: Sequence[object], buffers: list[Buffer]) -> None:
    nodes, places = subject
    for at, place in enumerate(places):
        node = nodes[place]
        node.data, node.attrs, node.op, node.args = buffers[at], layouts[at], DATA, ()


def _outline(roots: Iterable[Node], journal: Journal) -> tuple[list[Node], list[Any], list[int], list[Write]]:
    """The pending roots and what they need, breadth first; their outline; and the two lists with which that ends: the
    references to each node that is no root, if it is pending, and the writes that replaced any of the nodes."""
    nodes: list[Node] = []
    places: dict[Node, int] = {}
    for node in roots:
        if node.op is not DATA and node not in places:
            places[node] = len(nodes)
            nodes.append(node)
    outline: list[Any] = [cpu.state.mode, len(nodes)]
    references = []
    for node in nodes:
        outline.append(node.op)
        outline.append(node.attrs)
        for arg in node.args:
            if arg in places:
                outline.append(places[arg])
            else:
                outline.append(None)
                references.append(getrefcount(arg) if arg.args else 0)
                places[arg] = len(nodes)
                nodes.append(arg)
    writes: list[Write] = []
    node = arg = None  # type: ignore[assignment]  # they would be counted below
    for weak, old, _ in journal:
        if old in places:
            storage = weak()
            if old.op is DATA and storage is not None and storage.node.op is not DATA and storage.node in places:
                writes.append((places[old], places[storage.node], getrefcount(old), owns_memory(old)))
            else:
                writes.append((places[old], None, 0, False))
    outline += references
    outline += writes
    return nodes, outline, references, writes


def _own_references() -> tuple[int, int]:
    """What `_outline` adds to the references that it counts, for a pending node and for a replaced input."""

    class Holder:
        node = Node(CALL, [Node(CALL, [DATA.make((), bool_)], None, (), bool_)], None, (), bool_)

    journal: Any = [(Holder, Holder.node.args[0].args[0], False)]
    _, _, references, writes = _outline([Holder.node], journal)
    return references[0] - 1, writes[0][2] - 2


_OWN_PENDING, _OWN_REPLACED = _own_references()


def _schedule(nodes: list[Node], roots: int, references: list[int], writes: list[Write]) -> _Schedule:
    numbers, lines, uses = linearise(nodes[:roots])
    line_of = [numbers[node] for node in nodes]
    # A node with more references than the graph and the journal explain is held by a tensor, the tape or another graph.
    unexplained = [-count for count in uses]
    for line, count in zip(line_of[roots:], references):
        unexplained[line] += count and count - _OWN_PENDING
    replaced = {line_of[old]: (line_of[new], count, owns) for old, new, count, owns in writes if new is not None}
    for old, *_ in writes:
        unexplained[line_of[old]] -= 1
    for line, (_, count, _) in replaced.items():
        unexplained[line] += count - _OWN_REPLACED
    held = [count > 0 for count in unexplained]
    outputs, inputs = set(line_of[:roots]), []
    for line in range(len(lines) - 1, -1, -1):
        op = lines[line][0]
        if op is DATA:
            inputs.append(line)
        elif op is PLACEHOLDER:
            raise RuntimeError(
                "This tensor was made inside a scan's step, or a compiled function that failed, so it has no value."
            )
        elif held[line] and line not in outputs:
            if op.is_view or isinstance(op, Call):  # these stay pending, over arguments that are kept
                for arg in lines[line][2:]:
                    held[arg] = True
            elif len(lines[line]) > 2:
                outputs.add(line)
    replacements = tuple(Replacement(new, old, owns and not held[old]) for old, (new, _, owns) in replaced.items())
    program = Program(tuple(lines), tuple(sorted(outputs)))
    place_of = {line: place for place, line in enumerate(line_of)}
    plan = cpu.plan_for(Request(program, replacements))
    return _Schedule(plan, [place_of[line] for line in reversed(inputs)], [place_of[line] for line in program.outputs])
