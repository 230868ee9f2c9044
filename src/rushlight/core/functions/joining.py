"""New tensors made of others: joined, repeated, reversed or rotated."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from rushlight.core.context import context
from rushlight.core.data import from_array, to_array, unwritten
from rushlight.core.functions.arguments import (
    Dims,
    accepts_numpy_names,
    axis_of,
    check_rank,
    expect_tensor,
    integers,
    listed_axes,
    operation,
    resized,
    shape_of,
)
from rushlight.core.functions.conversion import clone
from rushlight.core.functions.creation import tensor as new_tensor
from rushlight.core.functions.gathering import index_select
from rushlight.core.functions.promotion import cast
from rushlight.core.functions.shapes import atleast_1d, atleast_2d
from rushlight.core.tensor import Tensor, from_value, record, taped, wrap
from rushlight.graph.dtypes import DType, bool_, int64, promote
from rushlight.graph.indexing import GATHER
from rushlight.graph.node import DATA, Node, Shape, ShapeError, checked_shape
from rushlight.graph.views import CONCATENATE, EXPAND, RESHAPE, SLICE, reshape

MANY = 16  # from this many computed pieces on, a copy costs less than a plan with an argument for each


def _in_one_type(tensors: Sequence[Tensor], name: str) -> list[Tensor]:
    if not isinstance(tensors, Sequence):
        raise TypeError(f"{name}() takes a list or tuple of tensors, not {type(tensors).__name__}.")
    if not tensors:
        raise (ValueError if name == "cat" else RuntimeError)(f"{name}() needs at least one tensor.")
    dtypes = {expect_tensor(tensor, "Each item to be joined").dtype for tensor in tensors}
    dtype = reduce(promote, dtypes)
    return list(tensors) if len(dtypes) == 1 else [cast(tensor, dtype) for tensor in tensors]


def _may_copy(tensors: list[Tensor]) -> bool:
    if len(tensors) < MANY or context.trace is not None:
        return False
    return not context.grad_enabled or all(tensor._tape() is None for tensor in tensors)


def _concatenated(tensors: list[Tensor], axis: int) -> Tensor:
    if len(tensors) == 1:
        return clone(tensors[0])
    starts = tuple(accumulate([tensor._shape[axis] for tensor in tensors], initial=0))
    checked_shape(resized(tensors[0]._shape, axis, starts[-1]))
    return record(CONCATENATE, tensors, (axis, starts))


def _arrays(tensors: list[Tensor]) -> list[np.ndarray] | None:
    nodes = [tensor._read() for tensor in tensors]
    return [to_array(node) for node in nodes] if all(node.op is DATA for node in nodes) else None


def _copied(arrays: list[np.ndarray], axis: int, dtype: DType) -> Tensor:
    shape = checked_shape(resized(arrays[0].shape, axis, sum(array.shape[axis] for array in arrays)))
    node = unwritten(shape, dtype)
    np.concatenate(arrays, axis, out=to_array(node, writable=True))
    return wrap(node)


@accepts_numpy_names
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along a dimension that they have. One of shape (0,) joins any others."""
    pieces = _in_one_type(tensors, "cat")
    if all(piece._shape == (0,) for piece in pieces):
        return clone(pieces[0])
    pieces = [piece for piece in pieces if piece._shape != (0,)]
    first = pieces[0]._shape
    if not all(piece._shape for piece in pieces):
        raise ShapeError("cat() cannot join zero-dimensional tensors. Use stack().")
    axis = axis_of(dim, len(first))
    for piece in pieces:
        shape = piece._shape
        if shape != first and (len(shape) != len(first) or resized(shape, axis) != resized(first, axis)):
            raise ShapeError(f"cat() needs sizes to match except in dimension {axis}, but got {first} and {shape}.")
    if _may_copy(pieces) and (arrays := _arrays(pieces)):
        return _copied(arrays, axis, pieces[0].dtype)
    return _concatenated(pieces, axis)


def _gathered_rows(rows: list[Tensor]) -> Node | None:
    """The stack of `x[i]` for many i, as one gather from x. None for any other tensors."""
    storage, indices = rows[0]._storage, []
    rest = tuple([(0, 1, size) for size in storage.node.shape[1:]])
    for row in rows:
        if row._storage is not storage or row._view is None or len(row._view.moves) != 1:
            return None
        op, region = row._view.moves[0]
        if op is not SLICE or not region or region[0][2] is not None or region[1:] != rest:
            return None
        indices.append(region[0][0])
    return GATHER(storage.node, from_array(np.array(indices).reshape(-1, *[1] * len(rest)), int64), attrs=0)


@accepts_numpy_names
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    pieces = _in_one_type(tensors, "stack")
    shape = pieces[0]._shape
    for position, piece in enumerate(pieces):
        if piece._shape != shape:
            raise ShapeError(f"stack() needs equal shapes, but tensor 0 has {shape} and {position} has {piece._shape}.")
    axis = axis_of(dim, len(shape) + 1)
    widened = (*shape[:axis], 1, *shape[axis:])
    if _may_copy(pieces):
        if axis == 0 and (rows := _gathered_rows(pieces)):
            return wrap(rows)
        if arrays := _arrays(pieces):
            return _copied([array.reshape(widened) for array in arrays], axis, pieces[0].dtype)
    return _concatenated([record(RESHAPE, (piece,), widened) for piece in pieces], axis)


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    pieces = [atleast_1d(piece) for piece in _in_one_type(tensors, "hstack")]
    return cat(pieces, int(len(pieces[0]._shape) > 1))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([atleast_2d(piece) for piece in _in_one_type(tensors, "vstack")])


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    pieces = _in_one_type(tensors, "column_stack")
    return cat([piece if len(piece._shape) > 1 else piece.reshape(piece.numel(), 1) for piece in pieces], 1)


def _repeated(input: Tensor, narrow: Sequence[int], wide: Sequence[int], shape: Shape) -> Tensor:
    return from_value(reshape(EXPAND(reshape(taped(input), tuple(narrow)), attrs=shape_of(wide)), shape))


@operation
def repeat(input: Tensor, *listed: Any, repeats: Sequence[int] | None = None) -> Tensor:
    """Copies of the whole tensor side by side: so many along each dimension."""
    counts = checked_shape(integers(listed, repeats))
    if len(counts) < len(input._shape):
        raise ShapeError(f"repeat() needs a count for each dimension of shape {input._shape}, but got {counts}.")
    pairs = list(zip(counts, (1,) * (len(counts) - len(input._shape)) + input._shape))
    narrow = [size for _, old in pairs for size in (1, old)]
    return _repeated(input, narrow, [size for pair in pairs for size in pair], tuple(map(prod, pairs)))


@operation
def tile(input: Tensor, *counts: Any, dims: Sequence[int] | None = None) -> Tensor:
    repeats = integers(counts, dims)
    return repeat(input, (1,) * (len(input._shape) - len(repeats)) + repeats)


@operation
def repeat_interleave(input: Tensor, repeats: int | Tensor | None = None, dim: int | None = None) -> Tensor:
    """Repeat each element in its place. Counts given as a tensor are read at once."""
    if repeats is None:
        return repeat_interleave(new_tensor(np.arange(input.numel()), input.dtype), input)
    x = input.flatten() if dim is None else atleast_1d(input)
    shape, axis = x._shape, axis_of(dim or 0, len(x._shape))
    size = shape[axis]
    if not isinstance(repeats, Tensor):
        (count,) = shape_of((repeats,))
        wide = resized(shape, axis, size, count)
        return _repeated(x, resized(shape, axis, size, 1), wide, resized(shape, axis, size * count))
    counts = repeats._array()
    if counts.dtype.kind != "i" or counts.shape not in ((), (1,), (size,)) or (counts < 0).any():
        raise RuntimeError(f"repeat_interleave() needs one count or {size}, whole and not negative, but got {counts}.")
    return index_select(x, axis, new_tensor(np.repeat(np.arange(size), counts), int64))


@operation
def flip(input: Tensor, *listed: Any, dims: Sequence[int] | None = None) -> Tensor:
    axes = listed_axes(integers(listed, dims), len(input._shape))
    region = [(n - 1, -1, n) if axis in axes and n > 1 else (0, 1, n) for axis, n in enumerate(input._shape)]
    return record(SLICE, (input,), tuple(region))


def fliplr(input: Tensor) -> Tensor:
    return flip(input, 1)


def flipud(input: Tensor) -> Tensor:
    return flip(input, 0)


@operation
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Turn by k right angles, from the first of `dims` towards the second."""
    first, second = listed_axes(dims, len(input._shape))
    result = clone(input)
    for _ in range(k % 4):
        result = flip(result.transpose(first, second), first)
    return result


@operation
def roll(input: Tensor, shifts: int | Sequence[int], dims: Dims = None) -> Tensor:
    """Move elements along dimensions; those that leave at the end come in at the front."""
    if dims is None:
        return roll(input.flatten(), shifts, 0).reshape(input._shape)
    distances, axes = integers((shifts,)), integers((dims,))
    if len(distances) != len(axes):
        raise RuntimeError(f"roll() needs a shift for each dimension, but got {shifts} for {dims}.")
    result = clone(input)
    for distance, dim in zip(distances, axes):
        size = result.size(dim)
        if size and (moved := distance % size):
            result = cat(result.split([size - moved, moved], dim)[::-1], dim)
    return result


@operation
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """The differences between neighbours, taken n times."""
    if n < 0:
        raise RuntimeError(f"diff() cannot be taken {n} times.")
    x = cat([piece for piece in (prepend, input, append) if piece is not None], dim) if n else clone(input)
    for _ in range(min(n, x.size(dim))):
        later, earlier = (x.narrow(dim, start, x.size(dim) - 1) for start in (1, 0))
        x = later ^ earlier if x.dtype is bool_ else later - earlier
    return x


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Coordinate grids, one for each vector. "xy" swaps the first two dimensions of the default, "ij"."""
    vectors = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], Sequence) else tensors
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"indexing must be 'ij' or 'xy', not {indexing!r}.")
    if len({expect_tensor(vector).dtype for vector in vectors}) != 1 or any(vector.ndim > 1 for vector in vectors):
        raise RuntimeError("meshgrid() needs vectors or scalars, all of one dtype.")
    shape = [vector.numel() for vector in vectors]
    grids = [
        vector.reshape(resized((1,) * len(shape), axis, shape[axis])).expand(shape)
        for axis, vector in enumerate(vectors)
    ]
    return tuple(grid.transpose(0, 1) if indexing == "xy" and len(shape) > 1 else grid for grid in grids)


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """Every way to take one element from each vector, one to a row."""
    for vector in tensors:
        check_rank(vector, 1, "cartesian_prod")
    return tensors[0] if len(tensors) == 1 else stack([grid.flatten() for grid in meshgrid(*tensors)], 1)
