"""A convolution and its gradients as plain sums of products, over one space:

(batch, group, filter block, filter, channel, *positions, *taps)
"""

from __future__ import annotations

from enum import Enum, auto
from functools import lru_cache
from math import prod
from typing import NamedTuple

from rushlight.backends.cpu.sums import PANEL_VECTORS, TRANSPOSE_CYCLES, Operand, Sum, moved_last, panels
from rushlight.compiler.builder import Builder, Order
from rushlight.compiler.request import Machine
from rushlight.compiler.terms import ADD, SET, Piece, Split, Term
from rushlight.graph.affine import Index, dense, entry, identity, select
from rushlight.graph.dtypes import DType
from rushlight.graph.node import Shape
from rushlight.graph.products import Geometry
from rushlight.graph.views import SLICE

BATCH, GROUP, BLOCK, FILTER, CHANNEL, POSITION = range(6)
INPUT, WEIGHT, OUTPUT = range(3)
LEAST_POSITIONS = 128  # in a chunk, to amortise streaming the weights or adding to their gradient
RECOMPUTE_FROM = 2**16  # elements


class Layout(Enum):
    """Which axis of the input and output is innermost."""

    CHANNELS = auto()
    BATCH = auto()  # few channels
    WIDTH = auto()  # few channels and few examples

    def order(self, rank: int) -> Order:
        return moved_last(range(rank), {Layout.CHANNELS: 1, Layout.BATCH: 0, Layout.WIDTH: rank - 1}[self])


def reach(geometry: Geometry) -> Shape:
    """The shape of the padded input, as far as any window reads it."""
    sizes = zip(geometry.output[2:], geometry.stride, geometry.weight[2:], geometry.dilation)
    return *geometry.input[:2], *[
        (out - 1) * stride + (taps - 1) * dilation + 1 for out, stride, taps, dilation in sizes
    ]


def overlap(size: Shape, before: Shape, padded: Shape) -> tuple[tuple[tuple[int, int, int], ...], ...]:
    """The regions of a tensor and of its padded form that hold the same elements. Negative padding crops."""
    pairs = []
    for length, shift, total in zip(size, (0, 0, *before), padded):
        first = max(0, -shift)
        count = max(0, min(length, total - shift) - first)
        pairs.append(((first, 1, count), (first + shift, 1, count)))
    return tuple(zip(*pairs))


def staged_input(builder: Builder, x: Term, before: Shape, shape: Shape, order: Order, staged: bool = True) -> Term:
    """`x` after `before` zeros on each spatial axis, cut or filled to `shape`, with the innermost axis of `order`."""
    own, placed = overlap(x.shape, before, shape)
    if not all(count for _, _, count in own):
        return builder.arrange(builder.constant(0, x.dtype, shape), order)
    x = builder.apply_view(x, SLICE, own)
    inner = next((axis for axis in reversed(order) if shape[axis] > 1), None)
    in_order = inner is None or x.strides[inner] == 1
    # What is cheap to compute is computed again for each chunk, so that it is never stored whole.
    if x.shape == shape and in_order and (x.base.sources is None or x.size < RECOMPUTE_FROM):
        return x
    return builder.pad(x, shape, placed, order, staged)


def join_filters(builder: Builder, weight: Term, shape: Shape) -> Term:
    """From (group, filter block, filter, channel, *taps) to the shape and the row-major order of the weights."""
    _, blocks, filters = weight.shape[:3]
    rows = entry(weight.shape, 0, [(0, blocks * filters), (1, filters), (2, 1)])
    return builder.assemble(shape, [weight], [Piece((rows, *identity(weight.shape)[3:]))], tuple(range(len(shape))))


class Direct(NamedTuple):
    """One of the three passes, ready to be made into terms."""

    cycles: float
    sum: Sum
    split: Split | None
    order: Order  # of the input and the output
    weight_order: Order


def _space(geometry: Geometry, block: tuple[int, int]) -> Shape:
    return geometry.input[0], geometry.groups, *block, geometry.weight[1], *geometry.output[2:], *geometry.weight[2:]


def _operands(geometry: Geometry, space: Shape, order: Order, weight_order: Order) -> list[Operand]:
    spatial = range(len(geometry.stride))
    taps = POSITION + len(spatial)
    channels = entry(space, 0, [(GROUP, space[CHANNEL]), (CHANNEL, 1)])
    filters = entry(space, 0, [(GROUP, space[BLOCK] * space[FILTER]), (BLOCK, space[FILTER]), (FILTER, 1)])
    windows = [entry(space, 0, [(POSITION + i, geometry.stride[i]), (taps + i, geometry.dilation[i])]) for i in spatial]
    batch, *positions = select(space, (BATCH, *range(POSITION, taps)))
    weight_axes = GROUP, BLOCK, FILTER, CHANNEL, *range(taps, len(space))
    weight_shape, padded = tuple(space[axis] for axis in weight_axes), reach(geometry)
    return [
        Operand(padded, dense(padded, order), (batch, channels, *windows)),
        Operand(weight_shape, dense(weight_shape, weight_order), select(space, weight_axes)),
        Operand(geometry.output, dense(geometry.output, order), (batch, filters, *positions)),
    ]


def _splits(
    geometry: Geometry, space: Shape, layout: Layout, gives: int, lanes: int, large_weights: bool
) -> list[Split]:
    positions = prod(geometry.output[2:])
    least = LEAST_POSITIONS if large_weights or gives == WEIGHT else 1
    vectors = lanes if layout is Layout.CHANNELS else 1
    splits = [
        Split(BATCH, -(-least // positions), lanes if layout is Layout.BATCH else 1),
        Split(POSITION, -(-LEAST_POSITIONS * space[POSITION] // (positions * space[BATCH]))),
        Split(GROUP, 1, vectors if space[FILTER] == 1 else 1),
    ]
    if gives != INPUT:
        splits += Split(BLOCK), Split(FILTER, PANEL_VECTORS * vectors, vectors)
    return splits if gives == OUTPUT else [*splits, Split(CHANNEL, 24, vectors if gives == INPUT else 1)]


@lru_cache(maxsize=4096)
def plan(geometry: Geometry, gives: int, layout: Layout, dtype: DType, machine: Machine) -> Direct:
    """The pass that gives the output, the weights' gradient, or each window's share of the input's gradient."""
    lanes, rank = machine.vector_bytes // dtype.itemsize, len(geometry.input)
    filters = geometry.weight[0] // geometry.groups
    space = _space(geometry, panels(filters, lanes) if layout is Layout.CHANNELS and gives != INPUT else (1, filters))
    taps = range(4, rank + 2)
    if filters == geometry.weight[1] == 1:  # depthwise: lanes run along the groups
        weight_order = *taps, 1, 2, 3, 0
    else:
        weight_order = (0, 1, 2, *taps, 3) if gives == INPUT else (0, 1, *taps, 3, 2)
    order = layout.order(rank)
    x, w, y = _operands(geometry, space, order, weight_order)
    if gives == INPUT:
        x = _shares(space, rank, layout)[0]
    operands = {OUTPUT: (x, w, y), WEIGHT: (x, y, w), INPUT: (y, w, x)}[gives]
    total = Sum(space, operands, dtype, machine, layout is Layout.CHANNELS)
    large_weights = prod(geometry.weight) * dtype.itemsize > machine.l2_bytes // 4
    split, cycles = total.best_split(_splits(geometry, space, layout, gives, lanes, large_weights))
    if gives == INPUT:
        cycles += 4 * prod(x.shape) / min(lanes, geometry.input[1] if layout is Layout.CHANNELS else lanes)
    return Direct(cycles, total, split, order, weight_order)


def _shares(space: Shape, rank: int, layout: Layout) -> tuple[Operand, Order]:
    """What each tap of each window adds to the input's gradient: (batch, group, channel, *positions, *taps)."""
    axes = BATCH, GROUP, CHANNEL, *range(POSITION, len(space))
    shape = tuple(space[axis] for axis in axes)
    positions, taps = range(3, rank + 1), range(rank + 1, len(shape))
    order = {
        Layout.CHANNELS: (0, *positions, *taps, 1, 2),
        Layout.BATCH: (1, 2, *taps, *positions, 0),
        Layout.WIDTH: (0, 1, 2, *taps, *positions),
    }[layout]
    return Operand(shape, dense(shape, order), select(space, axes)), order


@lru_cache(maxsize=4096)
def layout_for(geometry: Geometry, dtype: DType, machine: Machine) -> Layout:
    """One layout for all three passes, so that gradients meet activations in the same order."""
    lanes = machine.vector_bytes // dtype.itemsize
    if geometry.weight[0] // geometry.groups % lanes == 0:
        return Layout.CHANNELS
    elements = prod(geometry.input) + prod(geometry.output)

    def cycles(layout: Layout) -> float:
        passes = sum(plan(geometry, gives, layout, dtype, machine).cycles for gives in (OUTPUT, WEIGHT))
        # Neighbouring layers mostly have channels innermost, and pooling along the lanes is slow.
        return passes + elements * TRANSPOSE_CYCLES * {Layout.CHANNELS: 0, Layout.BATCH: 1, Layout.WIDTH: 3}[layout]

    return min(Layout, key=cycles)


def _input(builder: Builder, x: Term, geometry: Geometry, direct: Direct) -> Term:
    return staged_input(builder, x, tuple(before for before, _ in geometry.padding), reach(geometry), direct.order)


def _gradient(builder: Builder, grad: Term, direct: Direct) -> Term:
    return staged_input(builder, grad, (0,) * (len(grad.shape) - 2), grad.shape, direct.order)


def _weights(builder: Builder, weight: Term, direct: Direct) -> Term:
    weight = builder.reshape(weight, direct.sum.operands[1].shape)
    by_filter = direct.split is not None and direct.split.axis in (GROUP, BLOCK, FILTER, CHANNEL)
    return builder.arrange(weight, direct.weight_order, staged=by_filter)


def output(builder: Builder, x: Term, weight: Term, geometry: Geometry, direct: Direct) -> Term:
    packed = _weights(builder, weight, direct)
    return direct.sum.term(builder, [_input(builder, x, geometry, direct), packed], direct.order, direct.split)


def weight_gradient(builder: Builder, x: Term, grad: Term, geometry: Geometry, direct: Direct) -> Term:
    args = _input(builder, x, geometry, direct), _gradient(builder, grad, direct)
    return join_filters(builder, direct.sum.term(builder, args, direct.weight_order, direct.split), geometry.weight)


def input_gradient(
    builder: Builder, weight: Term, grad: Term, geometry: Geometry, direct: Direct, layout: Layout
) -> Term:
    """Compute each window's shares, and add them up where windows overlap. This serves any stride."""
    space, rank = direct.sum.space, len(geometry.input)
    packed = _weights(builder, weight, direct)
    args = _gradient(builder, grad, direct), packed
    shares = direct.sum.term(builder, args, _shares(space, rank, layout)[1], direct.split, staged=True)
    before = tuple(before for before, _ in geometry.padding)
    inside = tuple(size + shift for size, shift in zip(geometry.input, (0, 0, *before)))
    shape = tuple(map(max, reach(geometry), inside))
    windows: Index = _operands(geometry, space, direct.order, direct.weight_order)[INPUT].index
    renumbered = {axis: number for number, axis in enumerate((BATCH, GROUP, CHANNEL, *range(POSITION, len(space))))}
    index = tuple((offset, tuple((renumbered[axis], step) for axis, step in terms)) for offset, terms in windows)
    pieces = Piece(identity(shape)), Piece(index, SET if prod(geometry.weight[2:]) == 1 else ADD)
    padded = builder.assemble(shape, [builder.constant(0, grad.dtype, shape), shares], pieces, direct.order)
    return builder.apply_view(padded, SLICE, overlap(geometry.input, before, shape)[1])
