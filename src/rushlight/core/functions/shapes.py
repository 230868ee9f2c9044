"""Views: the same elements under another shape. A write to a view reaches the tensor that it came from."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import accumulate, pairwise
from math import prod
from typing import Any

from rushlight.backends.cpu.memory import check_fits
from rushlight.core.devices import RANKS, MemoryFormat, check_format, contiguous_format
from rushlight.core.functions.arguments import (
    Dims,
    axis_of,
    check_broadcasts,
    expect_tensor,
    integers,
    listed_axes,
    operation,
    resized,
    shape_of,
)
from rushlight.core.functions.conversion import clone
from rushlight.core.functions.unbinding import Unbinding
from rushlight.core.tape import Port
from rushlight.core.tensor import Size, Tensor, record
from rushlight.graph.affine import dense, reshaped_strides
from rushlight.graph.node import Shape, ShapeError, broadcast, checked_shape
from rushlight.graph.views import EXPAND, PERMUTE, RESHAPE, SLICE, UNFOLD, Windows, band


def size(input: Tensor, dim: int | None = None) -> Any:
    if dim is None:
        return Size(input._shape)
    return input._shape[_existing_axis(input, dim)]


def ndim(input: Tensor) -> int:
    return len(input._shape)


@operation
def numel(input: Tensor) -> int:
    return prod(input._shape)


def _existing_axis(input: Tensor, dim: int) -> int:
    if not input._shape:
        raise IndexError(f"Dimension {dim} was asked for, but the tensor has no dimensions.")
    return axis_of(dim, len(input._shape))


def stride(input: Tensor, dim: int | None = None) -> Any:
    """The strides that this view would have over row-major memory."""
    steps, outer = list(input._strides()), 1
    for axis in reversed(range(len(steps))):
        if input._shape[axis] == 1:
            steps[axis] = outer
        outer = steps[axis] * input._shape[axis]
    return tuple(steps) if dim is None else steps[_existing_axis(input, dim)]


def is_contiguous(input: Tensor, memory_format: MemoryFormat = contiguous_format) -> bool:
    shape = input._shape
    if memory_format in RANKS:
        return len(shape) == RANKS[memory_format] and input._strides() == dense(shape, (0, *range(2, len(shape)), 1))
    return input._view is None or 0 in shape or input._strides() == dense(shape)


def contiguous(input: Tensor, memory_format: MemoryFormat = contiguous_format) -> Tensor:
    """The tensor itself if it is row-major, and otherwise a copy."""
    check_format(memory_format, len(input._shape))
    return input if is_contiguous(input) else clone(input)


@lru_cache(maxsize=4096)
def _completed(source: Shape, sizes: Shape) -> Shape:
    """`sizes` with its -1 worked out, for as many elements as `source` has."""
    count, known = prod(source), prod(size for size in sizes if size != -1)
    if sizes.count(-1) > 1 or (-1 in sizes and not known):
        raise ShapeError(f"Shape {sizes} is ambiguous for a tensor of shape {source}: -1 could be several sizes.")
    shape = checked_shape(tuple(count // known if size == -1 else size for size in sizes))
    if prod(shape) != count:
        raise ShapeError(f"Shape {sizes} is invalid for a tensor of shape {source}, which has {count} elements.")
    return shape


def in_shape(x: Tensor, shape: Shape) -> Tensor:
    """For a value that nothing will write to, and so is spared the cost of a view."""
    return x if x._shape == shape else record(RESHAPE, (x,), shape)


def reshaped(input: Tensor, shape: Shape) -> Tensor:
    """`reshape`, for a shape that is known to fit."""
    if input._view is None or reshaped_strides(input._shape, input._strides(), shape) is not None:
        return input._viewed(RESHAPE, shape)
    return record(RESHAPE, (input,), shape)


@operation
def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None) -> Tensor:
    """A view where the strides allow one, and otherwise a copy. One size may be -1."""
    return reshaped(input, _completed(input._shape, integers(sizes, shape)))


def view(input: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """Always shares values, whatever the strides.

    It cannot refuse where PyTorch does: there a computed tensor keeps its operand's strides, and here it has none.
    """
    return input._viewed(RESHAPE, _completed(input._shape, integers(sizes, size)))


def view_as(input: Tensor, other: Tensor) -> Tensor:
    return view(input, expect_tensor(other)._shape)


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return reshape(input, expect_tensor(other)._shape)


@operation
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape = input._shape
    first, last = axis_of(start_dim, len(shape)), axis_of(end_dim, len(shape))
    if first > last:
        raise RuntimeError(f"flatten() cannot start at dimension {start_dim}, which comes after {end_dim}.")
    if shape and first == last:
        return input
    return reshaped(input, (*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :]))


def ravel(input: Tensor) -> Tensor:
    return flatten(contiguous(expect_tensor(input)))


@operation
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    axis = _existing_axis(input, dim)
    parts = _completed((input._shape[axis],), integers((sizes,)))
    return input._viewed(RESHAPE, resized(input._shape, axis, *parts))


@operation
def squeeze(input: Tensor, dim: Dims = None, *more: int) -> Tensor:
    """Drop the dimensions of size 1, or those of them that are listed."""
    shape = input._shape
    axes = range(len(shape)) if dim is None else listed_axes(integers((dim, *more)), len(shape))
    return input._viewed(RESHAPE, tuple([size for axis, size in enumerate(shape) if size != 1 or axis not in axes]))


@operation
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    shape = input._shape
    axis = axis_of(dim, len(shape) + 1)
    return input._viewed(RESHAPE, (*shape[:axis], 1, *shape[axis:]))


@operation
def atleast_1d(input: Tensor) -> Tensor:
    return input if input._shape else unsqueeze(input, 0)


@operation
def atleast_2d(input: Tensor) -> Tensor:
    return input if len(input._shape) > 1 else unsqueeze(atleast_1d(input), 0)


@operation
def permute(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    axes = listed_axes(integers(order, dims), len(input._shape))
    if len(axes) != len(input._shape):
        raise ShapeError(f"permute() needs each dimension of shape {input._shape} once, but got {axes}.")
    return input._viewed(PERMUTE, axes)


@operation
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    rank = len(input._shape)
    a, b = axis_of(dim0, rank), axis_of(dim1, rank)
    return input._viewed(PERMUTE, tuple([b if axis == a else a if axis == b else axis for axis in range(rank)]))


def reversed_axes(input: Tensor) -> Tensor:
    return input._viewed(PERMUTE, tuple(reversed(range(len(input._shape)))))


@operation
def t(input: Tensor) -> Tensor:
    if len(input._shape) > 2:
        raise ShapeError(f"t() takes at most 2 dimensions, not shape {input._shape}. Use transpose() or .mT.")
    return reversed_axes(input)


def matrix_transpose(input: Tensor) -> Tensor:
    if len(input._shape) < 2:
        raise ShapeError(f".mT needs a matrix or a batch of them, not shape {input._shape}.")
    return transpose(input, -2, -1)


@operation
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    rank = len(input._shape)
    origins, places = listed_axes(source, rank), listed_axes(destination, rank)
    if len(origins) != len(places):
        raise RuntimeError(f"movedim() needs a destination for each source, but got {source} and {destination}.")
    moved, others = dict(zip(places, origins)), (axis for axis in range(rank) if axis not in origins)
    return input._viewed(PERMUTE, tuple([moved[axis] if axis in moved else next(others) for axis in range(rank)]))


@operation
def expand(input: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """Repeat dimensions of size 1 without a copy. -1 keeps a size."""
    wanted = integers(sizes, size)
    present = ((-1,) * len(wanted) + input._shape)[len(input._shape) :]
    shape = checked_shape(tuple([old if new == -1 else new for old, new in zip(present, wanted)]))
    check_broadcasts(input._shape, shape)
    return input._viewed(EXPAND, shape)


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return expand(input, expect_tensor(other)._shape)


def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    return Size(reduce(broadcast, [shape_of((shape,)) for shape in shapes], ()))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = broadcast_shapes(*(expect_tensor(tensor)._shape for tensor in tensors))
    return tuple(expand(tensor, shape) for tensor in tensors)


def position_in(index: int, size: int, axis: int) -> int:
    """An index that may count from the end, as one that counts from the front."""
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of bounds for dimension {axis} with size {size}")
    return index % size


@operation
def select(input: Tensor, dim: int, index: int) -> Tensor:
    shape, axis = input._shape, _existing_axis(input, dim)
    return input._viewed(SLICE, band(shape, axis, position_in(operator.index(index), shape[axis], axis), None))


@operation
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    shape, axis = input._shape, _existing_axis(input, dim)
    first, count = integers((start, length))
    if not -shape[axis] <= first <= shape[axis]:
        raise IndexError(f"narrow() cannot start at {first} in a dimension of size {shape[axis]}.")
    first += shape[axis] * (first < 0)
    if not 0 <= count <= shape[axis] - first:
        raise RuntimeError(f"narrow() cannot take {count} elements from {first} on, out of {shape[axis]}.")
    return input._viewed(SLICE, band(shape, axis, first if count else 0, count))


@operation
def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Pieces of one size, of which the last may be smaller, or of the sizes listed."""
    total = size(tensor, dim)
    if isinstance(split_size_or_sections, Sequence):
        lengths = integers((split_size_or_sections,))
        if sum(lengths) != total:
            raise ShapeError(f"The sizes {lengths} do not add up to {total}, the size of dimension {dim}.")
    else:
        step = operator.index(split_size_or_sections)
        if step < 0 or (total and not step):
            raise RuntimeError(f"split() needs a positive size, not {step}.")
        lengths = tuple([min(step, total - start) for start in range(0, total or 1, step or 1)])
    starts = accumulate(lengths, initial=0)
    return tuple([narrow(tensor, dim, start, length) for start, length in zip(starts, lengths)])


@operation
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` pieces of equal size, of which the last may be smaller."""
    if operator.index(chunks) <= 0:
        raise RuntimeError(f"chunk() needs a positive number of chunks, not {chunks}.")
    total = size(input, dim)
    return split(input, -(-total // chunks) if total else [0] * chunks, dim)


@operation
def tensor_split(input: Tensor, indices_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Exactly so many pieces of nearly equal size, or the pieces between the positions listed."""
    total = size(input, dim)
    if isinstance(indices_or_sections, Sequence):
        spans = [range(total)[start:stop] for start, stop in pairwise([0, *indices_or_sections, total])]
        return tuple([narrow(input, dim, span.start, len(span)) for span in spans])
    if indices_or_sections <= 0:
        raise RuntimeError(f"tensor_split() needs a positive number of sections, not {indices_or_sections}.")
    check_fits(indices_or_sections * 256)  # even an empty piece is an object of its own
    least, longer = divmod(total, indices_or_sections)
    return split(input, [least + (piece < longer) for piece in range(indices_or_sections)], dim)


@operation
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    shape, axis = input._shape, _existing_axis(input, dim)
    pieces = tuple([input._viewed(SLICE, band(shape, axis, index, None)) for index in range(shape[axis])])
    if len(pieces) > 1 and pieces[0]._edge is not None:
        step = Unbinding(input._tape(), shape, axis)
        for index, piece in enumerate(pieces):
            piece._edge = Port(step, index)
    return pieces


@operation
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Windows of `size` elements, `step` apart. The dimension counts the windows; a new last one runs along each."""
    axis = _existing_axis(input, dimension)
    size, step = integers((size, step))
    total = input._shape[axis]
    if not 0 < size <= total or step <= 0:
        raise RuntimeError(f"Cannot take windows of size {size} and step {step} from a dimension of size {total}.")
    windows = Windows((axis,), (size,), (min(step, total),), (1,))
    checked_shape(UNFOLD.shape(input._shape, windows))
    return input._viewed(UNFOLD, windows)


@operation
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A diagonal of two dimensions, as a new last one. A positive offset is above the main diagonal."""
    matrices, offset = movedim(input, (dim1, dim2), (-2, -1)), operator.index(offset)
    *batch, rows, columns = matrices._shape
    count = max(0, min(rows + min(offset, 0), columns - max(offset, 0)))
    start = 0 if not count else offset if offset >= 0 else -offset * columns
    region = (*[(0, 1, size) for size in batch], (start, columns + 1, count))
    return matrices._viewed(RESHAPE, (*batch, rows * columns))._viewed(SLICE, region)
