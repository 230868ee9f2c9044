"""Matrix products and other contractions: which axis the lanes run along, and what to pack for it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from rushlight.backends.cpu.sums import PANEL_VECTORS, TRANSPOSE_CYCLES, Operand, Sum, moved_last
from rushlight.compiler.builder import Builder, Order
from rushlight.compiler.lowering import Rule
from rushlight.compiler.request import Machine
from rushlight.compiler.terms import Split, Term
from rushlight.graph.affine import Strides, dense, order_of, select
from rushlight.graph.dtypes import DType
from rushlight.graph.node import Op, Shape
from rushlight.graph.products import CONTRACT, Labels

LEAST_ROWS = 24
LEAST_DEPTH = 128


class _Choice(NamedTuple):
    cycles: float
    sum: Sum
    packs: tuple[Order | None, ...]  # for each operand, the order to copy it into
    order: Order
    split: Split | None


def _along(
    vector: int, space: Shape, labels: Sequence[Labels], given: Sequence[Strides], dtype: DType, machine: Machine
) -> _Choice:
    shapes = [tuple(space[label] for label in each) for each in labels]
    order = tuple(range(len(labels[2])))
    order = moved_last(order, labels[2].index(vector)) if vector in labels[2] else order
    packs = [
        moved_last(order_of(strides), each.index(vector))
        if vector in each and strides[each.index(vector)] != 1
        else None
        for each, strides in zip(labels, given)
    ]
    layouts = [dense(shape, pack) if pack else strides for shape, pack, strides in zip(shapes, packs, given)]
    layouts.append(dense(shapes[2], order))
    a, b, out = (Operand(shape, strides, select(space, each)) for shape, strides, each in zip(shapes, layouts, labels))
    total = Sum(space, (a, b, out), dtype, machine, False)

    def split_along(label: int) -> Split:
        if label == vector:
            return Split(label, total.lanes * (PANEL_VECTORS if label in labels[2] else LEAST_DEPTH), total.lanes)
        if label not in labels[2]:
            return Split(label, LEAST_DEPTH)
        # Rows that share one operand amortise its trip to the cache; a batch of products shares nothing.
        own = labels[0] if label in labels[0] else labels[1]
        other = labels[1] if label in labels[0] else labels[0]
        rows = prod(space[each] for each in own if each not in other and each != label)
        return Split(label, 1 if label in other else -(-LEAST_ROWS // rows))

    split, cycles = total.best_split(map(split_along, dict.fromkeys([*labels[2], *range(len(space))])))
    transposed = sum(prod(shape) for shape, pack in zip(shapes, packs) if pack)
    transposed += prod(shapes[2]) * (layouts[2] != dense(shapes[2]))  # sooner or later something wants it row-major
    if split is not None and split.axis == vector and vector in labels[2]:
        # Each chunk copies its columns side by side: a panel with a long stride would thrash a few cache sets.
        for which in 0, 1:
            reused = prod(space) >= 128 * prod(shapes[which])
            if vector in labels[which] and packs[which] is None and reused and space[vector] >= 16 * total.lanes:
                packs[which] = order_of(given[which])
    return _Choice(cycles + transposed * TRANSPOSE_CYCLES, total, tuple(packs), order, split)


@lru_cache(maxsize=4096)
def _choose(
    space: Shape, labels: tuple[Labels, ...], given: tuple[Strides, ...], dtype: DType, machine: Machine
) -> _Choice:
    vectors = [label for label, size in enumerate(space) if size > 1] or [-1]
    return min((_along(vector, space, labels, given, dtype, machine) for vector in vectors), key=lambda c: c.cycles)


def _contract(builder: Builder, args: Sequence[Term], attrs: Any) -> Term:
    sizes = dict(zip(attrs[0] + attrs[1], args[0].shape + args[1].shape))
    numbers = {label: number for number, label in enumerate(sizes)}
    labels = tuple(tuple(numbers[label] for label in each) for each in attrs)
    choice = _choose(tuple(sizes.values()), labels, (args[0].strides, args[1].strides), args[0].dtype, builder.machine)
    split = choice.split
    operands = [
        arg if pack is None else builder.arrange(arg, pack, staged=split is not None and split.axis in each)
        for arg, pack, each in zip(args, choice.packs, labels)
    ]
    return choice.sum.term(builder, operands, choice.order, split)


RULES: dict[Op, Rule] = {CONTRACT: _contract}
