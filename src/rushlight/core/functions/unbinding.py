"""The derivative of taking a tensor apart along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.core.functions.arguments import resized
from rushlight.core.tape import Bundle, Step
from rushlight.graph.node import Shape
from rushlight.graph.views import CONCATENATE, expand, reshape


class Unbinding(Step):
    """Joins the pieces' gradients once. As separate slices each would be padded to the whole, and those added up."""

    __slots__ = ()
    is_built_in = True

    def __init__(self, source: Step | None, shape: Shape, axis: int) -> None:
        super().__init__((source,))
        self.attrs = shape, axis

    def name(self) -> str:
        return "UnbindBackward"

    def backward(self, grad: Bundle, record: bool) -> Sequence[Any]:
        shape, axis = self.attrs
        zero, parts, starts = next(iter(grad.values())).literal(0), [], [0]
        for index in [*sorted(grad), shape[axis]]:
            if index > starts[-1]:
                parts.append(expand(zero, resized(shape, axis, index - starts[-1])))
                starts.append(index)
            if index in grad:
                parts.append(reshape(grad[index], resized(shape, axis, 1)))
                starts.append(index + 1)
        return (CONCATENATE(*parts, attrs=(axis, tuple(starts))),)
