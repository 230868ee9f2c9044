"""Sums, products and extremes over dimensions."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, overload

from rushlight.core.functions.arguments import Dims, axis_of, check_floating, operation, reduced_axes, resized
from rushlight.core.functions.arithmetic import maximum, minimum, mul
from rushlight.core.functions.comparison import isnan, where
from rushlight.core.functions.conversion import clone
from rushlight.core.functions.promotion import cast, checked_dtype
from rushlight.core.fused import fused
from rushlight.core.tape import Taped
from rushlight.core.tensor import Tensor, from_value, record, taped
from rushlight.graph import elementwise, extremes, moments
from rushlight.graph.dtypes import DType, bool_, int32, int64, uint8
from rushlight.graph.node import Op, constant
from rushlight.graph.views import OVERWRITE, SLICE, SUM, band, expand, reshape

Axes = tuple[int, ...]
BLOCK_ELEMENTS = 512
SHORTEST_BLOCK = 4


class Selection(NamedTuple):
    """Chosen elements, and where they stood."""

    values: Tensor
    indices: Tensor


def finish(value: Taped, axes: Axes, keepdim: bool) -> Tensor:
    """The tensor for a reduced value, whose axes are still there with size 1."""
    if keepdim:
        return from_value(value)
    return from_value(reshape(value, tuple([size for axis, size in enumerate(value.shape) if axis not in axes])))


def reduce(op: Op, input: Tensor, axes: Axes, keepdim: bool) -> Tensor:
    return finish(op(taped(input), attrs=axes), axes, keepdim) if axes else clone(input)


def count_of(input: Tensor, axes: Axes) -> int:
    return math.prod([input._shape[axis] for axis in axes])


def _accumulating(input: Tensor, dtype: DType | None) -> Tensor:
    return cast(input, checked_dtype(dtype, input.dtype if input.dtype.is_floating_point else int64))


@operation
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    x = _accumulating(input, dtype)
    if x.dtype is bool_:
        return any(x, dim, keepdim)
    return reduce(SUM, x, reduced_axes(dim, len(x._shape)), keepdim)


@operation
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    x = input if dtype is None else cast(input, checked_dtype(dtype))
    check_floating(x, "mean")
    axes = reduced_axes(dim, len(x._shape))
    return finish(moments.mean(taped(x), axes), axes, keepdim) if axes else clone(x)


def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    return sum(where(isnan(input), 0, input), dim, keepdim, dtype=dtype)


def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    return nansum(input, dim, keepdim, dtype=dtype) / sum(~isnan(input), dim, keepdim)


@operation
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    return sum(cast(input, bool_), dim)


def _count(mask: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    """Unlike other reductions, any() and all() take an empty list of dimensions to mean none."""
    return mask if isinstance(dim, Sequence) and not dim else sum(mask, dim, keepdim)


@operation
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return cast(_count(cast(input, bool_), dim, keepdim) != 0, uint8 if input.dtype is uint8 else bool_)


@operation
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return cast(_count(~cast(input, bool_), dim, keepdim) == 0, uint8 if input.dtype is uint8 else bool_)


def _piece(x: Tensor, axis: int, start: int, count: int) -> Tensor:
    return record(SLICE, (x,), band(x._shape, axis, start, count))


def _padded(x: Tensor, axis: int, start: int, size: int, fill: int) -> Tensor:
    """x from `start` on along an axis of `size` elements, with `fill` round it."""
    shape = resized(x._shape, axis, size)
    return record(OVERWRITE, (expand(constant(fill, x.dtype), shape), x), band(shape, axis, start, x._shape[axis]))


@fused
def _product(x: Tensor, axes: Axes) -> Tensor:
    """By halves, with no division, so that the gradient is right at zeros."""
    for axis in axes:
        if not x._shape[axis]:
            x = _padded(x, axis, 0, 1, 1)
        while (size := x._shape[axis]) > 1:
            half = (size + 1) // 2
            rest = _piece(x, axis, half, size - half)
            x = mul(_piece(x, axis, 0, half), _padded(rest, axis, 0, half, 1) if size % 2 else rest)
    return clone(x)


@operation
def prod(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    axes = reduced_axes(dim, len(input._shape))
    return finish(taped(_product(_accumulating(input, dtype), axes)), axes, keepdim)


def _by_doubling(x: Tensor, axis: int, multiply: bool) -> Tensor:
    """Each round doubles the number of elements that a position has taken in."""
    size, shift = x._shape[axis], 1
    while shift < size:
        earlier = _padded(_piece(x, axis, 0, size - shift), axis, shift, size, int(multiply))
        x, shift = x * earlier if multiply else x + earlier, 2 * shift
    return x


def _by_blocks(x: Tensor, axis: int, multiply: bool) -> Tensor:
    """Within blocks that stay in the cache through all their rounds; then each takes in the blocks before it."""
    size, block = x._shape[axis], builtins.max(SHORTEST_BLOCK, BLOCK_ELEMENTS // math.prod(x._shape[axis + 1 :]))
    if size <= 2 * block:
        return _by_doubling(x, axis, multiply)
    count = -(-size // block)
    blocks = _padded(x, axis, 0, count * block, int(multiply)).unflatten(axis, (count, block))
    within = _by_doubling(blocks, axis + 1, multiply)
    totals = _by_blocks(_piece(_piece(within, axis + 1, block - 1, 1), axis, 0, count - 1), axis, multiply)
    before = _padded(totals, axis, 1, count, int(multiply))
    return _piece((within * before if multiply else within + before).flatten(axis, axis + 1), axis, 0, size)


@fused
def _running(x: Tensor, axis: int, multiply: bool) -> Tensor:
    return clone(_by_blocks(x, axis, multiply) if x._shape and x.numel() else x)


@operation
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    axis = axis_of(dim, len(input._shape))
    if input.dtype is bool_ and dtype is None and input.numel() < 2**31:  # half as many bytes in each round
        return cast(_running(cast(input, int32), axis, False), int64)
    return _running(_accumulating(input, dtype), axis, False)


@operation
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    return _running(_accumulating(input, dtype), axis_of(dim, len(input._shape)), True)


def _candidates(input: Tensor, dim: Dims) -> tuple[Tensor, Axes]:
    """What an extreme is picked from, and along which axes."""
    axes = reduced_axes(dim, len(input._shape))
    if not count_of(input, axes):
        error = RuntimeError if dim is None else IndexError
        raise error(f"There is no largest or smallest element over the empty dimensions of shape {input._shape}.")
    return cast(input, uint8) if input.dtype is bool_ else input, axes


def _extreme(op: Op, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    return cast(reduce(op, *_candidates(input, dim), keepdim), input.dtype)


@fused
def _first_extreme(op: Op, x: Tensor, axes: Axes, keepdim: bool) -> Selection:
    source = taped(x)
    values = op(source, attrs=axes)
    indices = elementwise.cast(extremes.first_position(source.node, values.node, axes), int64)
    return Selection(finish(values, axes, keepdim), finish(source.lift(indices), axes, keepdim))


def _selection(op: Op, input: Tensor, dim: int | None, keepdim: bool) -> Selection:
    x, axes = _candidates(input, None if dim is None else axis_of(dim, len(input._shape)))
    if not axes:
        return Selection(clone(input), input.new_zeros((), dtype=int64))
    values, indices = _first_extreme(op, x, axes, bool(keepdim))
    return Selection(cast(values, input.dtype), indices)


@operation
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _extreme(extremes.MAX, input, dim, keepdim)


@operation
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _extreme(extremes.MIN, input, dim, keepdim)


@operation
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Where the first of the largest elements stands. Without `dim`, its position in the flattened tensor."""
    return _selection(extremes.MAX, input.detach(), dim, keepdim).indices


@operation
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _selection(extremes.MIN, input.detach(), dim, keepdim).indices


@overload
def max(input: Tensor, dim: Tensor | None = None, *, other: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> Selection: ...
@operation
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest element; with a dimension, the largest along it and their indices; with a tensor, `maximum`."""
    if other is not None or isinstance(dim, Tensor):
        return maximum(input, dim if other is None else other)
    return amax(input, None, keepdim) if dim is None else _selection(extremes.FIRST_MAX, input, dim, keepdim)


@overload
def min(input: Tensor, dim: Tensor | None = None, *, other: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> Selection: ...
@operation
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest element; with a dimension, the smallest along it and their indices; with a tensor, `minimum`."""
    if other is not None or isinstance(dim, Tensor):
        return minimum(input, dim if other is None else other)
    return amin(input, None, keepdim) if dim is None else _selection(extremes.FIRST_MIN, input, dim, keepdim)
