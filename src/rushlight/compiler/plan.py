"""The compiler's passes in order, ending in a plan: tasks, and a place in memory for every buffer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from math import prod
from typing import NamedTuple

from rushlight.compiler.arena import aligned, lay_out
from rushlight.compiler.builder import Builder, natural_order
from rushlight.compiler.fusion import fuse, reduction_kernel
from rushlight.compiler.kernels import Access, Kernel
from rushlight.compiler.lowering import Rule, lower
from rushlight.compiler.request import Machine, Request
from rushlight.compiler.tasks import Task, cut, default_split, form_tasks
from rushlight.compiler.terms import ASSEMBLE, CONSTANT, INPUT, POSITION, VIEW, Term
from rushlight.graph.affine import Strides, dense, identity
from rushlight.graph.node import DATA, Op

# A plan runs against a table of addresses: these slots, then its inputs, then the outputs that have memory of their own.
NOWHERE, ARENA, SCRATCH, ERRORS, FIRST_INPUT = range(5)


class Place(NamedTuple):
    """Where a buffer lies. Strides count elements; the rest counts bytes."""

    slot: int
    offset: int
    strides: Strides
    tile: int | None = None  # if set, each chunk has a compact tile, this far after the one before
    part_step: int = 0


@dataclass
class Plan:
    tasks: list[Task]
    places: dict[Term, Place]
    partials: dict[Term, Place]  # where the task that reduces into a buffer writes instead
    outputs: list[Term]
    inputs: int
    arena_bytes: int
    scratch_bytes: int  # for each thread


def make_plan(request: Request, machine: Machine, rules: Mapping[Op, Rule]) -> Plan:
    builder = Builder(machine)
    program = request.program
    numbers = count()
    inputs = [builder.input(next(numbers), *line[1]) for line in program.lines if line[0] is DATA]
    terms = lower(builder, program, iter(inputs), rules)
    replaced = {each.output: each for each in request.replacements}
    outputs: dict[Term, None] = {}
    in_place: dict[Term, Term] = {}
    for line in program.outputs:
        old = terms[replaced[line].input] if line in replaced else None
        output = _as_output(builder, terms[line], old, outputs)
        outputs[output] = None
        if old is not None and replaced[line].in_place and old.strides == output.strides and output.size:
            in_place[output] = old
    kernels = fuse(builder, list(outputs))
    apart = _order_overwrites(kernels, in_place)
    tasks = form_tasks(kernels, apart, machine)
    return _place(tasks, list(outputs), in_place, len(inputs), machine)


def _as_output(builder: Builder, term: Term, old: Term | None, taken: Mapping[Term, None]) -> Term:
    """A term with the same value that can own an output's memory."""
    order = natural_order(term if old is None else old)
    if term.kind in (INPUT, VIEW, CONSTANT, POSITION) or term in taken or term.strides != dense(term.shape, order):
        term = builder.arrange(term, order, staged=True)  # staged terms are never merged with an equal one
    term.staged = False
    return term


def _order_overwrites(kernels: list[Kernel], in_place: dict[Term, Term]) -> list[tuple[Kernel, Kernel]]:
    """Make each overwrite wait for every check, and for all that reads the old value.

    Where that cannot be, the output leaves `in_place` and gets new memory. Returns kernels that may not share a task.
    """
    if not in_place:
        return []
    readers: dict[int, list[tuple[Kernel, Access]]] = {}
    writers: dict[Term, list[Kernel]] = {}
    for kernel in kernels:
        for access in kernel.reads:
            if access.buffer.kind is INPUT:
                readers.setdefault(access.buffer.attrs, []).append((kernel, access))
        for access in kernel.writes:
            writers.setdefault(access.buffer, []).append(kernel)
    checks = [kernel for kernel in kernels if kernel.checks]
    checked = Kernel(max(kernel.rank for kernel in kernels) + 1, (), (), checks)  # does nothing, in a task of its own
    kernels.append(checked)
    apart = []
    for output, old in list(in_place.items()):
        writer, *others = writers[output]
        reads = readers.get(old.attrs, [])
        whole = identity(output.shape)
        pointwise = writer.form is None and writer.space == output.shape and Access(output, whole) in writer.writes
        own = all(pointwise and access == Access(old, whole) for kernel, access in reads if kernel is writer)
        before = [checked, *[kernel for kernel, _ in reads if kernel is not writer]]
        if others or not own or not all(writer.follow(kernel) for kernel in before):
            del in_place[output]
        else:
            apart += [(kernel, writer) for kernel in before[1:]]
    return apart


def _sum_partials(tasks: Sequence[Task], machine: Machine) -> tuple[list[Task], dict[Term, Term]]:
    """Follow each task that leaves partial results with one that combines them, in the order of the parts."""
    result, partials = [], {}
    for task in tasks:
        result.append(task)
        for kernel in task.kernels if task.parts > 1 else ():
            writes = task.partials(kernel)
            for write in writes:
                buffer = write.buffer
                strides = aligned(buffer.bytes) // buffer.dtype.itemsize, *buffer.strides
                partials[buffer] = Term(ASSEMBLE, (), None, (task.parts, *buffer.shape), buffer.dtype, strides)
            if writes:
                combine = reduction_kernel([(partials[write.buffer], write) for write in writes], machine)
                combine.split = default_split(combine, machine.vector_bytes // 4, among=range(1, len(combine.space)))
                result.append(Task(combine))
                cut(result[-1], machine)
    return result, partials


def _tile_shape(buffer: Term, users: Sequence[Task]) -> tuple[int, ...] | None:
    """The shape of one chunk of `buffer`, if all its users cut it alike."""
    axis, grain = users[0].axes[buffer], users[0].grain
    if axis is None or any(task.axes[buffer] != axis or task.grain != grain or task.chunks == 1 for task in users):
        return None
    return (*buffer.shape[:axis], grain, *buffer.shape[axis + 1 :])


def _place(
    tasks: list[Task], outputs: list[Term], in_place: Mapping[Term, Term], inputs: int, machine: Machine
) -> Plan:
    tasks, partials = _sum_partials(tasks, machine)
    slots = count(FIRST_INPUT + inputs)
    places = {
        term: Place(FIRST_INPUT + in_place[term].attrs if term in in_place else next(slots), 0, term.strides)
        for term in outputs
    }
    moments: dict[Term, list[int]] = {}
    for moment, task in enumerate(tasks):
        for buffer in task.axes:
            moments.setdefault(buffer, []).append(moment)
    for buffer, partial in partials.items():
        moments[partial].insert(0, moments[buffer][0])

    shared: dict[Term, tuple[int, int, int]] = {}
    private: list[dict[Term, int]] = [{} for _ in tasks]
    for buffer, when in moments.items():
        if buffer.kind is INPUT or buffer.kind is POSITION:
            places[buffer] = Place(
                NOWHERE if buffer.kind is POSITION else FIRST_INPUT + buffer.attrs, 0, buffer.strides
            )
        elif buffer not in places:
            is_partial = buffer.attrs is None and buffer.kind is ASSEMBLE
            tile = None if is_partial else _tile_shape(buffer, [tasks[moment] for moment in when])
            if tile is None:
                size = buffer.shape[0] * buffer.strides[0] * buffer.dtype.itemsize if is_partial else buffer.bytes
                places[buffer] = Place(ARENA, 0, buffer.strides)
                shared[buffer] = size, when[0], when[-1]
                continue
            size, strides = prod(tile) * buffer.dtype.itemsize, dense(tile, buffer.order)
            if len(when) == 1:
                places[buffer] = Place(SCRATCH, 0, strides, 0)
                private[when[0]][buffer] = size
            else:
                places[buffer] = Place(ARENA, 0, strides, size)
                shared[buffer] = size * tasks[when[0]].chunks, when[0], when[-1]

    offsets, arena_bytes = lay_out(shared)
    scratch_bytes = 0
    for task, sizes in zip(tasks, private):
        if sizes:
            local, size = lay_out(_lifetimes(task, sizes))
            offsets |= local
            scratch_bytes = max(scratch_bytes, size)
    for buffer, offset in offsets.items():
        places[buffer] = places[buffer]._replace(offset=offset)
    redirected = {
        buffer: Place(ARENA, offsets[partial], buffer.strides, None, aligned(buffer.bytes))
        for buffer, partial in partials.items()
    }
    return Plan(tasks, places, redirected, outputs, inputs, arena_bytes, scratch_bytes)


def _lifetimes(task: Task, sizes: Mapping[Term, int]) -> dict[Term, tuple[int, int, int]]:
    spans: dict[Term, tuple[int, int, int]] = {}
    for moment, kernel in enumerate(task.kernels):
        for access in (*kernel.reads, *kernel.writes):
            if access.buffer in sizes:
                first = spans[access.buffer][1] if access.buffer in spans else moment
                spans[access.buffer] = sizes[access.buffer], first, moment
    return spans
