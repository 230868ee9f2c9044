"""Choosing, by estimated cycles, how each pass of a convolution is computed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.backends.cpu import direct, winograd
from rushlight.backends.cpu.direct import INPUT, OUTPUT, WEIGHT, Direct, Layout
from rushlight.backends.cpu.winograd import Winograd
from rushlight.compiler.builder import Builder
from rushlight.compiler.lowering import Rule
from rushlight.compiler.terms import Term
from rushlight.graph.node import Op
from rushlight.graph.products import CONVOLVE, CONVOLVE_TO_INPUT, CONVOLVE_TO_WEIGHT, Geometry
from rushlight.graph.views import SLICE


def _method(builder: Builder, like: Term, geometry: Geometry, gives: int, layout: Layout) -> Direct | Winograd:
    methods: list[Direct | Winograd] = [direct.plan(geometry, gives, layout, like.dtype, builder.machine)]
    if layout is Layout.CHANNELS and winograd.applies(geometry):
        methods.append(winograd.plan(geometry, gives, like.dtype, builder.machine))
    return min(methods, key=lambda method: method.cycles)


def _convolve(builder: Builder, x: Term, weight: Term, geometry: Geometry, method: Direct | Winograd) -> Term:
    if isinstance(method, Winograd):
        return winograd.output(builder, x, weight, geometry, method)
    return direct.output(builder, x, weight, geometry, method)


def _output(builder: Builder, args: Sequence[Term], geometry: Any) -> Term:
    x, weight = args
    layout = direct.layout_for(geometry, x.dtype, builder.machine)
    return _convolve(builder, x, weight, geometry, _method(builder, x, geometry, OUTPUT, layout))


def _weight_gradient(builder: Builder, args: Sequence[Term], geometry: Any) -> Term:
    x, grad = args
    method = _method(builder, x, geometry, WEIGHT, direct.layout_for(geometry, x.dtype, builder.machine))
    if isinstance(method, Winograd):
        return winograd.weight_gradient(builder, x, grad, geometry, method)
    return direct.weight_gradient(builder, x, grad, geometry, method)


def _reversed(geometry: Geometry) -> Geometry:
    """With stride 1, the input's gradient is a convolution of the output's, with the weights turned round."""
    filters, channels, *taps = geometry.weight
    spans = [dilation * (size - 1) for size, dilation in zip(taps, geometry.dilation)]
    return geometry._replace(
        input=geometry.output,
        weight=(channels * geometry.groups, filters // geometry.groups, *taps),
        output=geometry.input,
        padding=tuple((span - before, span - after) for span, (before, after) in zip(spans, geometry.padding)),
    )


def _input_gradient(builder: Builder, args: Sequence[Term], geometry: Any) -> Term:
    weight, grad = args
    layout = direct.layout_for(geometry, grad.dtype, builder.machine)
    shares = direct.plan(geometry, INPUT, layout, grad.dtype, builder.machine)
    if set(geometry.stride) == {1}:
        back = _reversed(geometry)
        method = _method(builder, grad, back, OUTPUT, layout)
        if method.cycles <= shares.cycles:
            grouped = builder.reshape(weight, (geometry.groups, back.weight[1], *weight.shape[1:]))
            swapped = builder.permute(grouped, (0, 2, 1, *range(3, len(grouped.shape))))
            region = *[(0, 1, size) for size in swapped.shape[:3]], *[(size - 1, -1, size) for size in weight.shape[2:]]
            return _convolve(builder, grad, builder.apply_view(swapped, SLICE, region), back, method)
    return direct.input_gradient(builder, weight, grad, geometry, shares, layout)


RULES: dict[Op, Rule] = {CONVOLVE: _output, CONVOLVE_TO_INPUT: _input_gradient, CONVOLVE_TO_WEIGHT: _weight_gradient}
