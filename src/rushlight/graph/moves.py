"""A chain of views: reading and writing through it, and where it lies in memory."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from rushlight.graph.affine import Strides, dense
from rushlight.graph.node import PART, Shape, V
from rushlight.graph.views import View

Moves = tuple[tuple[View, Any], ...]  # each view with its attrs, in order


def follow(value: V, moves: Moves) -> V:
    for op, attrs in moves:
        value = value.apply(op, (value,), attrs)
    return value


def write_through(whole: V, moves: Moves, value: V) -> V:
    sources = [whole]
    for move in moves[:-1]:
        sources.append(follow(sources[-1], (move,)))
    for source, (op, attrs) in reversed(list(zip(sources, moves))):
        value = op.write(source, value, attrs)
    return value


@lru_cache(maxsize=4096)
def placed(layout: tuple[Any, ...], moves: Moves) -> tuple[int, tuple[Any, ...]] | None:
    """Where the view starts in memory of that layout, in bytes, and its own layout. None where it needs a copy."""
    (shape, dtype, strides), start = layout[:3], 0
    for op, attrs in moves:
        if (moved := op.layout(shape, strides, attrs)) is None:
            return None
        start, strides, shape = start + moved[0], moved[1], op.shape(shape, attrs)
    return start * dtype.itemsize, (shape, dtype, strides, PART)


@lru_cache(maxsize=4096)
def strides_after(shape: Shape, strides: Strides, moves: Moves) -> Strides:
    """Those of the view, where each move that needs a copy makes a row-major one."""
    for op, attrs in moves:
        layout, shape = op.layout(shape, strides, attrs), op.shape(shape, attrs)
        strides = dense(shape) if layout is None else layout[1]
    return strides
