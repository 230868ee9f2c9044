"""Reading and writing at positions that are given by a tensor."""

from __future__ import annotations

import operator
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from rushlight.core.data import from_array, number
from rushlight.core.functions.arguments import axis_of, check_same_type, expect_tensor, operation, resized
from rushlight.core.functions.comparison import check_mask, where
from rushlight.core.functions.inplace import spread
from rushlight.core.functions.promotion import Operand, Passed, cast
from rushlight.core.functions.shapes import broadcast_tensors, in_shape
from rushlight.core.fused import fused
from rushlight.core.tensor import Tensor, record, wrap
from rushlight.graph.dtypes import int32, int64
from rushlight.graph.elementwise import CHECK, Failure
from rushlight.graph.indexing import GATHER, SCATTER, SCATTER_ADD
from rushlight.graph.node import Node, Op, Shape, ShapeError, broadcast, checked_shape
from rushlight.graph.views import OVERWRITE, SLICE, Region, reshape


@fused
def _checked_index(index: Tensor, limit: Passed, axis: int, size: int, from_end: bool) -> Tensor:
    """`limit` is `size` at run time, so that one kernel serves every size."""
    given = cast(index, int64)
    inside = ((given + limit if from_end else given) >= 0) & (given < limit)
    failure = Failure(IndexError, f"index {{}} is out of bounds for dimension {axis} with size {size}")
    checked = record(CHECK, (inside, given), failure)
    return where(checked < 0, checked + limit, checked) if from_end else checked


def checked_index(index: Tensor, axis: int, size: int, from_end: bool = False) -> Node:
    """Positions along an axis, as int64. One that is out of range raises by the next read.

    With `from_end`, negative positions count from the end.
    """
    if expect_tensor(index, "The index").dtype is not int64 and index.dtype is not int32:
        raise RuntimeError(f"An index must be a tensor of int64 or int32, not {index.dtype}. Call .long() first.")
    if not size and 0 not in index._shape:
        raise IndexError(f"No index is within the bounds of dimension {axis}, which has size 0.")
    return _checked_index(index, number(size, int64), axis, size, from_end)._read()


def _corner(shape: Shape) -> Region:
    return tuple([(0, 1, size) for size in shape])


def _cropped(x: Tensor, shape: Shape) -> Tensor:
    return x if x._shape == shape else record(SLICE, (x,), _corner(shape))


@lru_cache(maxsize=1024)
def _reached(source: Shape, dim: int, index: Shape, name: str) -> tuple[int, Shape]:
    whole, shape, axis = source or (1,), index or (1,), axis_of(dim, len(source))
    if len(shape) != len(whole) or any(a > b for a, b in zip(resized(shape, axis), resized(whole, axis))):
        raise ShapeError(
            f"{name}() needs an index with as many dimensions as the input, and no larger except in dimension {axis}, "
            f"but got shape {index} for an input of shape {source}."
        )
    return axis, resized(shape, axis, whole[axis])


def _with_axis(x: Tensor) -> Tensor:
    return x if x._shape else in_shape(x, (1,))


def _reach(input: Tensor, dim: int, index: Tensor, name: str) -> tuple[Tensor, int, Node]:
    """The part of `input` that an index of the same rank can reach, the axis, and the checked index."""
    axis, part = _reached(input._shape, operator.index(dim), expect_tensor(index, "The index")._shape, name)
    positions = checked_index(index, axis, part[axis])
    return _cropped(_with_axis(input), part), axis, reshape(positions, index._shape or (1,))


@operation
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """result[i][j] = input[index[i][j]][j] for dim 0, and likewise for the others."""
    part, axis, positions = _reach(input, dim, index, "gather")
    return in_shape(record(GATHER, (part, positions), axis), index._shape)


def _scattered(op: Op, input: Tensor, dim: int, index: Tensor, src: Operand) -> Tensor:
    part, axis, positions = _reach(input, dim, index, op.name)
    if isinstance(src, Tensor):
        check_same_type(input, src, op.name)
        values = _with_axis(src)
        if len(values._shape) != len(positions.shape) or any(map(operator.gt, positions.shape, values._shape)):
            raise ShapeError(f"{op.name}() got an index of shape {index._shape}, too large for values of {src._shape}.")
        values = _cropped(values, positions.shape)
    else:
        values = spread(src, input, positions.shape)
    result, whole = record(op, (part, positions, values), axis), _with_axis(input)
    if result._shape != whole._shape:
        result = record(OVERWRITE, (whole, result), _corner(result._shape))
    return in_shape(result, input._shape)


@operation
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Operand | None = None, *, value: Operand | None = None
) -> Tensor:
    """A copy with `src` put where `gather` would read. Of repeated positions, the last wins."""
    source = value if src is None else src
    if source is None or (src is not None and value is not None):
        raise TypeError("scatter() takes either src or value.")
    return _scattered(SCATTER, input, dim, index, source)


@operation
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _scattered(SCATTER_ADD, input, dim, index, expect_tensor(src, "src"))


@lru_cache(maxsize=1024)
def _across(source: Shape, dim: int, index: Shape, name: str) -> tuple[int, Shape, Shape]:
    """For a vector of positions that hold across all other dimensions: the axis, their shape, and what they pick."""
    whole, axis = source or (1,), axis_of(dim, len(source))
    if len(index) > 1:
        raise IndexError(f"{name}() needs a vector as its index, not shape {index}.")
    return axis, resized((1,) * len(whole), axis, prod(index)), checked_shape(resized(whole, axis, prod(index)))


def _along(input: Tensor, dim: int, index: Tensor, name: str) -> tuple[Tensor, int, Node, Shape]:
    """Like `_reach`, for such a vector, with the shape of what it picks."""
    axis, thin, picked = _across(input._shape, operator.index(dim), expect_tensor(index, "The index")._shape, name)
    x = _with_axis(input)
    return x, axis, reshape(checked_index(index, axis, x._shape[axis]), thin), picked


@operation
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    x, axis, positions, _ = _along(input, dim, index, "index_select")
    result = record(GATHER, (x, positions), axis)
    return result if input._shape else result.reshape(())


def _put_along(op: Op, name: str, input: Tensor, dim: int, index: Tensor, source: Operand) -> Tensor:
    x, axis, positions, shape = _along(input, dim, index, name)
    if name != "index_fill":
        source = expect_tensor(source, "The source")
        check_same_type(input, source, name)
        if (source._shape or (1,)) != shape:
            raise ShapeError(f"{name}() needs a source of shape {shape}, not {source._shape}.")
    return in_shape(record(op, (x, positions, spread(source, x, shape)), axis), input._shape)


@operation
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Operand = 1) -> Tensor:
    if isinstance(alpha, Tensor) or alpha != 1:
        source = source * spread(alpha, expect_tensor(source, "The source"), ())
    return _put_along(SCATTER_ADD, "index_add", input, dim, index, source)


@operation
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _put_along(SCATTER, "index_copy", input, dim, index, source)


@operation
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    wrapped = index.where(index >= 0, index + _with_axis(input).size(dim))
    return _put_along(SCATTER, "index_fill", input, dim, wrapped, value)


def _taken(input: Tensor, positions: Node) -> Tensor:
    flat = in_shape(input, (prod(input._shape),))
    return in_shape(record(GATHER, (flat, reshape(positions, (prod(positions.shape),))), 0), positions.shape)


@operation
def take(input: Tensor, index: Tensor) -> Tensor:
    """Elements of the flattened input, in the shape of the index."""
    return _taken(input, checked_index(index, 0, prod(input._shape), from_end=True))


@operation
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the input and the indices broadcast in the other dimensions."""
    if dim is None:
        return take(input, expect_tensor(indices, "The index").flatten())
    if len(input._shape) != len(expect_tensor(indices, "The index")._shape):
        raise ShapeError(f"take_along_dim() needs equal ranks but got shapes {input._shape} and {indices._shape}.")
    axis, size = axis_of(dim, len(input._shape)), input.size(dim)
    common = broadcast(resized(input._shape, axis, 1), resized(indices._shape, axis, 1))
    checked_shape(resized(common, axis, indices._shape[axis]))
    positions = checked_index(indices, axis, size, from_end=True)
    return record(GATHER, (input.expand(resized(common, axis, size)), positions), axis)


def coordinates(array: np.ndarray) -> list[np.ndarray]:
    """`np.nonzero`, which is fast only on a vector of bools."""
    found = [np.flatnonzero(array if array.dtype.kind == "b" else array != 0)]
    for size in array.shape[:0:-1]:
        outer = found[0] // max(size, 1)
        found[:1] = outer, found[0] - outer * size
    return found


@operation
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The positions of the elements that are not zero, one to a row. The input is read at once."""
    found = coordinates(input._array())
    if as_tuple:
        return tuple(wrap(from_array(positions, int64)) for positions in found)
    return wrap(from_array(np.stack(found, 1)[:, : len(input._shape)], int64))


@operation
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where the mask holds, as a vector. The mask is read at once."""
    check_mask(mask, "masked_select")
    x, chosen = broadcast_tensors(input, mask)
    return _taken(x, from_array(np.flatnonzero(chosen._array()), int64))


@operation
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy with the first elements of `source` in the places where the mask holds. The mask is read at once."""
    check_mask(mask, "masked_scatter")
    x, chosen = broadcast_tensors(input, mask)
    index = nonzero(chosen.flatten()).flatten()
    return scatter(x.flatten(), 0, index, expect_tensor(source, "The source").flatten()).reshape(x._shape)
