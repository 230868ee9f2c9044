"""Computed nodes: made from arrays and numbers, read as arrays, and viewed without a copy."""

from __future__ import annotations

from ctypes import addressof, c_char
from functools import lru_cache
from math import prod
from sys import getrefcount
from typing import Any

import numpy as np

from rushlight.backends.cpu.memory import Block, Buffer, as_array, copy_of
from rushlight.core.context import context
from rushlight.graph.affine import dense
from rushlight.graph.dtypes import DType
from rushlight.graph.node import DATA, Node, Number, Shape, constant
from rushlight.graph.views import View


def from_array(array: np.ndarray, dtype: DType) -> Node:
    """A copy of `array`, converted to `dtype`."""
    context.imported_bytes += array.nbytes
    shape = array.shape
    return Node(DATA, (), (shape, dtype, dense(shape)), shape, dtype, copy_of(array, dtype))


def unwritten(shape: Shape, dtype: DType) -> Node:
    """Row-major memory, which the caller fills before anything reads it."""
    block = Block(prod(shape) * dtype.itemsize)
    context.imported_bytes += block.size
    return DATA.make(shape, dtype, dense(shape), data=block)


def to_array(node: Node, writable: bool = False) -> np.ndarray:
    """A view of a computed node."""
    return as_array(node.data, node.shape, node.dtype, node.attrs[2], writable)


def number(value: Number, dtype: DType) -> Node:
    """A Python number as an operand. Plans take it at run time, so a new value compiles nothing."""
    trace = context.trace
    if trace is not None and trace.fixes_numbers:
        return constant(_converted(value, dtype).item(), dtype)
    return _number(value, dtype) if value else constant(value, dtype)  # 0.0 and -0.0 would share a cache entry


def _converted(value: Number, dtype: DType) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array(value, np.float64 if dtype.is_floating_point else None).astype(dtype.numpy)


def fresh_number(value: Number, dtype: DType) -> Node:
    """Like `number`, but never merged with an equal one, so that a plan's key does not depend on the value."""
    array = np.array(value, dtype.numpy)
    address = addressof(c_char.from_buffer(array.data))  # several times quicker than array.ctypes
    return Node(DATA, (), ((), dtype, ()), (), dtype, Buffer(address, array))


@lru_cache(maxsize=1024)
def _number(value: Number, dtype: DType) -> Node:
    return fresh_number(_converted(value, dtype).item(), dtype)


def alias(node: Node, op: View, attrs: Any) -> Node | None:
    """A view of a computed node that shares its memory, or None where the layout needs a copy."""
    layout = op.layout(node.shape, node.attrs[2], attrs)
    if layout is None:
        return None
    buffer = Buffer(node.data.address + layout[0] * node.dtype.itemsize, node.data)
    return DATA.make(op.shape(node.shape, attrs), node.dtype, layout[1], data=buffer)


def resolved(node: Node) -> Node:
    """`node` as an alias if it is a chain of views of a computed node; otherwise itself."""
    chain, source = [], node
    while source.op.is_view:
        chain.append(source)
        source = source.args[0]
    if source.op is not DATA:
        return node
    for view in reversed(chain):
        viewed = alias(source, view.op, view.attrs)  # type: ignore[arg-type]
        if viewed is None:
            return node
        source = viewed
    return source


def _holders(node: Node) -> int:
    return getrefcount(node.data)


_SOLE_HOLDER = _holders(DATA.make((), None, data=object()))  # type: ignore[arg-type]


def owns_memory(node: Node) -> bool:
    """Whether a computed node's memory is a whole block that no alias or array shares."""
    return type(node.data) is Block and _holders(node) == _SOLE_HOLDER
