"""Matrix products and other contractions: which axis the lanes run along, and what to pack for it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from rushlight.backends.cpu.sums import PANEL_VECTORS, TRANSPOSE_CYCLES, Operand, Sum, moved_last
from rushlight.compiler.builder import Builder, Order
from rushlight.compiler.kernels import axes_of
from rushlight.compiler.lowering import Rule
from rushlight.compiler.request import Machine
from rushlight.compiler.terms import Split, Term
from rushlight.graph.affine import Strides, dense, entry, order_of, select
from rushlight.graph.dtypes import DType
from rushlight.graph.node import Op, Shape
from rushlight.graph.products import CONTRACT, Labels

LEAST_ROWS, LEAST_FAR_ROWS = 24, 128
LEAST_DEPTH = 128
PACK_FROM_USES = 128  # an element that is used this often pays for being copied
LONG_STRIDE = 1024  # bytes; a panel whose rows are a multiple of this apart uses few sets of the caches


class _Problem(NamedTuple):
    space: Shape  # a size for each label
    labels: tuple[Labels, ...]  # of a, b and the result
    strides: tuple[Strides, ...]  # of a and b
    free_to_pack: tuple[bool, ...]  # an operand that a loop uses at every step is packed once, before it
    dtype: DType
    machine: Machine


class _Choice(NamedTuple):
    cycles: float
    sum: Sum
    packs: tuple[Order | None, ...]  # for each operand, the order to copy it into, after taking the shape in `sum`
    order: Order
    split: Split | None


def _along(problem: _Problem, vector: int, panel: int | None) -> _Choice:
    """Lanes along `vector`. With a `panel`, that axis is cut into blocks of this width, each packed by itself."""
    sizes, labels, given, free, dtype, machine = problem
    block = len(sizes)
    space = sizes if panel is None else (*sizes[:vector], panel, *sizes[vector + 1 :], sizes[vector] // panel)
    operands, packs, copied = [], [], 0.0
    for each, strides, is_free in zip(labels, given, free):
        shape, pack = tuple(sizes[label] for label in each), None
        if vector in each:
            at = each.index(vector)
            turned = strides[at] != 1
            if panel is not None:
                each = *each[:at], block, *each[at:]
                shape = tuple(space[label] for label in each)
                pack = at, *[axis + (axis > at) for axis in order_of(strides) if axis != at], at + 1
            elif turned:
                pack = moved_last(order_of(strides), at)
            copied += 0 if pack is None or is_free else prod(shape) * (1 if turned else 0.3)
        packs.append(pack)
        operands.append(Operand(shape, dense(shape, pack) if pack else strides, select(space, each)))

    shape, order = tuple(sizes[label] for label in labels[2]), tuple(range(len(labels[2])))
    order = moved_last(order, labels[2].index(vector)) if vector in labels[2] else order
    index = tuple(entry(space, 0, [(each, 1), (block, (panel or 0) * (each == vector))]) for each in labels[2])
    a, b = operands
    total = Sum(space, (a, b, Operand(shape, dense(shape, order), index)), dtype, machine, False)
    copied += prod(shape) * (dense(shape, order) != dense(shape)) * 2  # sooner or later something wants it row-major

    def split_along(label: int) -> Split:
        if label == vector and panel is not None:
            return Split(block)
        if label == vector:
            return Split(label, total.lanes * (PANEL_VECTORS if label in labels[2] else LEAST_DEPTH), total.lanes)
        own, other = (0, 1) if label in labels[0] else (1, 0)
        if label not in labels[2]:
            depth = prod(sizes[each] for each in labels[own] if each not in labels[2] and each != label)
            return Split(label, -(-LEAST_DEPTH // depth))
        if label in labels[other]:  # a batch of products, which share nothing
            return Split(label)
        # The rows of a chunk share one trip of the other operand to the cache.
        far = prod(operands[other].shape) * dtype.itemsize > machine.l2_bytes // 2
        rows = prod(sizes[each] for each in labels[own] if each not in labels[other] and each != label)
        return Split(label, -(-(LEAST_FAR_ROWS if far else LEAST_ROWS) // rows))

    def outcome(split: Split | None, cycles: float) -> _Choice:
        chosen, extra = list(packs), copied
        for which, operand in enumerate(operands):
            elements = prod(operand.shape)
            if elements * dtype.itemsize <= machine.l1_bytes or vector not in labels[2]:
                continue
            own_chunks = split is not None and split.axis in axes_of(operand.index) and not free[which]
            pays = prod(sizes) >= PACK_FROM_USES * elements
            summed = [stride for label, stride in zip(labels[which], given[which]) if label not in labels[2] and stride]
            step = min(summed, default=1) * dtype.itemsize  # from one term of the sum to the next
            far = elements * dtype.itemsize > machine.l2_bytes // 2
            if vector in labels[which]:
                step = step if chosen[which] is None else sizes[vector] * dtype.itemsize
                awkward = panel is None and (step % LONG_STRIDE == 0 or step % machine.vector_bytes or far)
                if awkward and own_chunks and split is not None and split.axis == vector and pays:
                    extra += elements * 0.3 * (chosen[which] is None)
                    chosen[which] = chosen[which] or order_of(operand.strides)  # each chunk copies its own columns
                elif awkward and (pays or free[which]) and sizes[vector] > PANEL_VECTORS * total.lanes:
                    cycles *= 1.15
            elif (
                far
                and step % LONG_STRIDE == 0
                and not (own_chunks and split is not None and split.axis not in labels[2])
            ):
                # Each term of the sum is on a cache line of its own, of which a tile uses a part.
                if not pays:
                    cycles *= 1.1
                    continue
                inner = max(
                    range(len(operand.shape)),
                    key=lambda at: (labels[which][at] not in labels[2], sizes[labels[which][at]]),
                )
                chosen[which] = (
                    order_of(operand.strides) if own_chunks else moved_last(order_of(operand.strides), inner)
                )
                extra += elements * (0.3 if own_chunks else 1)
        return _Choice(cycles + extra * TRANSPOSE_CYCLES, total, tuple(chosen), order, split)

    splits = total.timed_splits(map(split_along, dict.fromkeys([*labels[2], *range(len(sizes))])))
    return min((outcome(*each) for each in splits), key=lambda choice: choice.cycles)


def _choices(problem: _Problem) -> Iterator[_Choice]:
    lanes = problem.machine.vector_bytes // problem.dtype.itemsize
    for vector in [label for label, size in enumerate(problem.space) if size > 1] or [-1]:
        yield _along(problem, vector, None)
        if vector in problem.labels[2] and sum(vector in each for each in problem.labels) == 2:
            for panel in range(PANEL_VECTORS * lanes, lanes, -lanes):
                if problem.space[vector] % panel == 0 and problem.space[vector] * problem.dtype.itemsize >= LONG_STRIDE:
                    yield _along(problem, vector, panel)


@lru_cache(maxsize=4096)
def _choose(problem: _Problem) -> _Choice:
    return min(_choices(problem), key=lambda choice: choice.cycles)


def _contract(builder: Builder, args: Sequence[Term], attrs: Any) -> Term:
    a, b = args
    sizes = dict(zip(attrs[0] + attrs[1], a.shape + b.shape))
    numbers = {label: number for number, label in enumerate(sizes)}
    labels = tuple(tuple(numbers[label] for label in each) for each in attrs)
    free = b.looped and not a.looped, a.looped and not b.looped
    choice = _choose(_Problem(tuple(sizes.values()), labels, (a.strides, b.strides), free, a.dtype, builder.machine))
    operands = []
    for arg, pack, operand in zip(args, choice.packs, choice.sum.operands):
        own_chunks = choice.split is not None and choice.split.axis in axes_of(operand.index)
        operands.append(arg if pack is None else builder.arrange(builder.reshape(arg, operand.shape), pack, own_chunks))
    return choice.sum.term(builder, operands, choice.order, choice.split)


RULES: dict[Op, Rule] = {CONTRACT: _contract}
