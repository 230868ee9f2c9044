"""Choosing, by estimated cycles, how each pass of a convolution is computed."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from rushlight.backends.cpu import direct, winograd
from rushlight.backends.cpu.direct import INPUT, OUTPUT, WEIGHT, Direct
from rushlight.backends.cpu.staging import Layout, before, layout_of, overlap
from rushlight.backends.cpu.sums import copy_cycles
from rushlight.backends.cpu.winograd import Winograd
from rushlight.compiler.builder import Builder, natural_order
from rushlight.compiler.lowering import Rule
from rushlight.compiler.terms import Piece, Term
from rushlight.graph.affine import entry
from rushlight.graph.node import Op
from rushlight.graph.products import CONVOLVE, CONVOLVE_TO_INPUT, CONVOLVE_TO_WEIGHT, Geometry
from rushlight.graph.views import SLICE


def _method(
    builder: Builder, images: Sequence[Term], geometry: Geometry, gives: int, prepared: bool = False
) -> Direct | Winograd:
    dtype, machine = images[0].dtype, builder.machine
    method = direct.plan(geometry, gives, tuple(map(layout_of, images)), prepared, dtype, machine)
    if not machine.winograd or not winograd.applies(geometry):
        return method
    other = winograd.plan(geometry, gives, prepared, dtype, machine)
    turning = sum(
        copy_cycles(each.size, True, dtype, machine) for each in images if layout_of(each) is not Layout.CHANNELS
    )
    return method if method.cycles <= other.cycles + turning else other._replace(cycles=other.cycles + turning)


def _convolve(builder: Builder, x: Term, weight: Term, geometry: Geometry, method: Direct | Winograd) -> Term:
    if isinstance(method, Winograd):
        return winograd.output(builder, x, weight, geometry, method)
    return direct.output(builder, x, weight, geometry, method)


def _output(builder: Builder, args: Sequence[Term], geometry: Any) -> Term:
    x, weight = args
    return _convolve(builder, x, weight, geometry, _method(builder, [x], geometry, OUTPUT, weight.base.steady))


def _weight_gradient(builder: Builder, args: Sequence[Term], geometry: Any) -> Term:
    x, grad = args
    method = _method(builder, args, geometry, WEIGHT)
    if isinstance(method, Winograd):
        return winograd.weight_gradient(builder, x, grad, geometry, method)
    return direct.weight_gradient(builder, x, grad, geometry, method)


def _reversed(geometry: Geometry) -> Geometry:
    """The input's gradient is a convolution of the output's, with stride 1 and the weights turned round.

    With a stride s, input positions that are equal modulo s use the same taps. Each such phase becomes a filter.
    """
    filters, _, *taps = geometry.weight
    taps = [-(-size // stride) for size, stride in zip(taps, geometry.stride)]
    firsts = [zeros // stride for zeros, stride in zip(before(geometry), geometry.stride)]
    ends = [
        -(-(zeros + size) // stride)
        for zeros, size, stride in zip(before(geometry), geometry.input[2:], geometry.stride)
    ]
    phased = geometry.input[1] * prod(geometry.stride)
    return geometry._replace(
        input=geometry.output,
        weight=(phased, filters // geometry.groups, *taps),
        output=(geometry.input[0], phased, *[end - first for first, end in zip(firsts, ends)]),
        stride=(1,) * len(taps),
        padding=tuple((gap * (size - 1) - first, 0) for size, gap, first in zip(taps, geometry.dilation, firsts)),
    )


def _turned(builder: Builder, weight: Term, geometry: Geometry, back: Geometry) -> Term:
    """The weights of `_reversed`, as (group, *phases, channel, filter, *taps)."""
    strides, taps, count = geometry.stride, back.weight[2:], len(geometry.stride)
    whole = *weight.shape[:2], *[size * stride for size, stride in zip(taps, strides)]
    if whole != weight.shape:
        weight = builder.pad(weight, whole, tuple((0, 1, size) for size in weight.shape), natural_order(weight))
    pairs = [size for pair in zip(taps, strides) for size in pair]
    weight = builder.reshape(weight, (geometry.groups, back.weight[1], whole[1], *pairs))
    weight = builder.permute(weight, (0, *range(4, 3 + 2 * count, 2), 2, 1, *range(3, 3 + 2 * count, 2)))
    flipped = *[(0, 1, size) for size in weight.shape[:-count]], *[(size - 1, -1, size) for size in taps]
    return builder.apply_view(weight, SLICE, flipped)


def _interleaved(builder: Builder, phases: Term, geometry: Geometry) -> Term:
    """The result of `_reversed`, with each phase moved to its positions."""
    strides, (batch, _, *sizes), channels = geometry.stride, phases.shape, geometry.weight[1]
    count = len(strides)
    parts = builder.reshape(phases, (batch, geometry.groups, *strides, channels, *sizes))
    space = parts.shape
    index = [entry(space, 0, [(0, 1)]), entry(space, 0, [(1, channels), (2 + count, 1)])]
    index += [entry(space, 0, [(2 + axis, 1), (3 + count + axis, stride)]) for axis, stride in enumerate(strides)]
    shape = batch, geometry.input[1], *[size * stride for size, stride in zip(sizes, strides)]
    whole = builder.assemble(shape, [parts], [Piece(tuple(index))], natural_order(phases))
    shifts = tuple(zeros % stride for zeros, stride in zip(before(geometry), strides))
    return builder.apply_view(whole, SLICE, overlap(geometry.input, shifts, shape)[1])


def _input_gradient(builder: Builder, args: Sequence[Term], geometry: Any) -> Term:
    weight, grad = args
    shares = direct.plan(geometry, INPUT, (layout_of(grad),), False, grad.dtype, builder.machine)
    if all(stride == 1 or gap == 1 for stride, gap in zip(geometry.stride, geometry.dilation)):
        back, strided = _reversed(geometry), max(geometry.stride) > 1
        method = _method(builder, [grad], back, OUTPUT)
        copies = strided * copy_cycles(prod(back.output) + 4 * prod(back.weight), True, grad.dtype, builder.machine)
        if method.cycles + copies <= shares.cycles:
            result = _convolve(builder, grad, _turned(builder, weight, geometry, back), back, method)
            return _interleaved(builder, result, geometry) if strided else result
    return direct.input_gradient(builder, weight, grad, geometry, shares)


RULES: dict[Op, Rule] = {CONVOLVE: _output, CONVOLVE_TO_INPUT: _input_gradient, CONVOLVE_TO_WEIGHT: _weight_gradient}
