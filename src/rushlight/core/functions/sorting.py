"""Order and counts. Most of these read their input; values are then gathered, so that gradients flow."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from rushlight.core.context import context
from rushlight.core.data import from_array, to_array, unwritten
from rushlight.core.functions.arguments import axis_of, check_floating, check_rank, expect_tensor, operation
from rushlight.core.functions.comparison import isnan, where
from rushlight.core.functions.conversion import iinfo
from rushlight.core.functions.creation import as_tensor, from_numpy, positions, zeros
from rushlight.core.functions.gathering import gather
from rushlight.core.functions.joining import cat
from rushlight.core.functions.promotion import cast, result_type
from rushlight.core.functions.ranking import rank
from rushlight.core.functions.reductions import Selection
from rushlight.core.functions.shapes import atleast_1d
from rushlight.core.fused import fused
from rushlight.core.tensor import Tensor, wrap
from rushlight.graph.dtypes import INTEGER, bool_, float64, int32, int64, uint8

FEW = 8  # the largest k for which topk() makes a pass for each element, rather than read and sort
FEW_WHEN_COMPILED = 64
LONG_VECTOR = 2**16  # beyond this a sample rules out most elements, which beats three passes


def _indices(array: Any) -> Tensor:
    return wrap(from_array(np.asarray(array), int64))


def _ranked(x: Tensor, dim: int, descending: bool, start: int, stop: int) -> Tensor:
    axis = axis_of(dim, len(x._shape))
    array = x._array().swapaxes(axis, -1)
    count, order = math.prod(array.shape[:-1]), unwritten((*array.shape[:-1], stop - start), int64)
    out = to_array(order, writable=True).reshape(count, stop - start)
    rank(array.reshape(count, array.shape[-1]), descending, start, out)
    return wrap(order) if axis == x.ndim - 1 else wrap(order).transpose(axis, -1).clone()


@operation
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The order that sorts. Equal elements always keep theirs, and NaN counts as the largest."""
    x = atleast_1d(input)
    order = _ranked(x, dim, descending, 0, x.size(dim))
    return order if input._shape else order.reshape(())


def _at(input: Tensor, dim: int, indices: Tensor) -> Selection:
    return Selection(gather(input, dim, indices), indices)


@operation
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Selection:
    return _at(input, dim, argsort(input, dim, descending))


@fused
def _first_few(x: Tensor, k: int, axis: int, largest: bool) -> Tensor:
    size, missing = x._shape[axis], isnan(x)
    if x.dtype.is_floating_point:
        worst = -math.inf
        x = x if largest else where(missing, worst, -x)
    else:
        worst = iinfo(x.dtype).min
        x = x if largest else ~x
    place = cast(wrap(positions(size, axis, len(x._shape))), int32 if size < 2**30 else int64)
    ranks, free, found = where(missing, place + size, place), x.new_ones((), dtype=bool_), []
    for _ in range(k):
        best = where(free, x, worst).amax(axis, keepdim=True)
        # A NaN is taken only when no number equals the best: first among the largest, last among the smallest.
        first = where(free & (missing | (x == best)), ranks, 2 * size - 1).amin(axis, keepdim=True)
        found.append(where(first < size, first, first - size))
        free = free & (place != found[-1])
    return cast(cat(found, axis), int64)


@operation
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Selection:
    """The k largest or smallest elements along a dimension, always in order."""
    x, axis, k = atleast_1d(input.detach()), axis_of(dim, len(input._shape)), operator.index(k)
    if not 0 <= k <= x._shape[axis]:
        raise RuntimeError(f"topk() cannot take {k} elements from a dimension of size {x._shape[axis]}.")
    few = 2 if x.ndim == 1 and len(x) > LONG_VECTOR else FEW
    if 0 < k <= (few if context.trace is None else FEW_WHEN_COMPILED):
        indices = _first_few(cast(x, uint8) if x.dtype is bool_ else x, k, axis, bool(largest))
    else:
        indices = _ranked(x, axis, largest, 0, k)
    return _at(input, axis, indices if input._shape else indices.reshape(()))


def _one(input: Tensor, dim: int, indices: Tensor, keepdim: bool) -> Selection:
    chosen = _at(input, dim, indices if input._shape else indices.reshape(()))
    return chosen if keepdim else Selection(*(part.squeeze(dim) for part in chosen))


@operation
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Selection:
    """The k-th smallest element, counting from 1."""
    x, k = atleast_1d(input), operator.index(k)
    if not 1 <= k <= x.size(dim):
        raise RuntimeError(f"kthvalue() has no element number {k} in a dimension of size {x.size(dim)}.")
    return _one(input, dim, _ranked(x, dim, False, k - 1, k), keepdim)


@operation
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of the middle elements, or NaN if there is one. With `dim`, values and indices."""
    if dim is None:
        if not input.numel():
            return input.sum() * math.nan
        value = median(input.detach().flatten(), 0).values
        if not input.requires_grad:
            return value
        return where((input == value) | isnan(input), input, -math.inf).amax()  # equal elements share the gradient
    x = atleast_1d(input)
    if not x.size(dim):
        raise IndexError(f"median() has no element to pick in dimension {dim} of shape {input._shape}.")
    middle = (x.size(dim) - 1) // 2
    index = _ranked(x, dim, False, middle, middle + 1)
    missing = isnan(x).max(dim, keepdim=True)
    return _one(input, dim, where(missing.values, missing.indices, index), keepdim)


@operation
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Selection:
    """The most frequent value, the smallest of them if several tie, and where it last stands."""
    ordered, order = sort(atleast_1d(input.detach()), dim)
    axis, size = axis_of(dim, order.ndim), order.size(dim)
    if not size:
        raise IndexError(f"mode() has no element to pick in dimension {dim} of shape {input._shape}.")
    values, place = np.moveaxis(ordered._array(), axis, -1), np.arange(size)
    run_start = np.maximum.accumulate(np.where(values != np.roll(values, 1, -1), place, 0), -1)
    end_of_longest = np.expand_dims((place - run_start).argmax(-1), axis)
    return _one(input, dim, gather(order, axis, _indices(end_of_longest)), keepdim)


@operation
def quantile(input: Tensor, q: float | Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Quantiles by linear interpolation. Several of them make a new first dimension."""
    check_floating(input, "quantile")
    shares = q._array() if isinstance(q, Tensor) else np.array(q)
    if shares.ndim > 1 or not ((shares >= 0) & (shares <= 1)).all() or not input.numel():
        raise RuntimeError(f"quantile() needs elements, and shares from 0 to 1, but got {q} for shape {input._shape}.")
    x = input.flatten() if dim is None else atleast_1d(input).movedim(dim, 0)
    ordered, ranks = sort(x, 0).values, shares.astype(np.float64) * (len(x) - 1)
    weight = from_numpy(np.asarray(ranks % 1)).reshape(shares.shape + (1,) * (x.ndim - 1))
    result = ordered[np.floor(ranks).astype(int)].lerp(ordered[np.ceil(ranks).astype(int)], weight)
    result = where(isnan(ordered[-1]), math.nan, result)
    if not keepdim:
        return result
    kept = [1 if dim is None or axis == axis_of(dim, input.ndim) else size for axis, size in enumerate(input._shape)]
    return result.reshape((*shares.shape, *kept))


@operation
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements or slices, always sorted; on request also where each input went, and their counts."""
    if dim is None:
        if not return_inverse:
            return unique_consecutive(from_numpy(np.sort(input._array(), None)), False, return_counts)
        ordered, order = sort(input.detach().flatten())
        values, runs, *counts = unique_consecutive(ordered, True, return_counts)
        return values, runs.new_zeros(runs._shape).scatter(0, order, runs).reshape(input._shape), *counts
    axis = axis_of(dim, len(input._shape))
    slices, inverse, repeats = np.unique(input._array(), False, True, True, axis, equal_nan=False)
    return _distinct(slices, inverse.ravel() if return_inverse else None, repeats if return_counts else None)


@operation
def unique_consecutive(input: Tensor, return_inverse: bool = False, return_counts: bool = False) -> Any:
    """The first element of each run of equal ones in the flattened input."""
    flat = input._array().ravel()
    starts = np.concatenate([[True], flat[1:] != flat[:-1]])[: flat.size]
    inverse = np.cumsum(starts).reshape(input._shape) - 1 if return_inverse else None
    counts = np.diff(np.flatnonzero(starts), append=flat.size) if return_counts else None
    return _distinct(flat[starts], inverse, counts)


def _distinct(values: np.ndarray, *extras: np.ndarray | None) -> Any:
    wanted = [_indices(extra) for extra in extras if extra is not None]
    return (from_numpy(values), *wanted) if wanted else from_numpy(values)


@operation
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs, or the sum of its weights."""
    low, high = _extremes(input)
    if input.dtype.kind != INTEGER or input.ndim != 1 or low < 0 or minlength < 0:
        raise RuntimeError(
            "bincount() needs a vector of integers and a minlength, none of them negative, "
            f"but got {input.dtype} of shape {input._shape} and minlength {minlength}."
        )
    size = max(minlength, high + 1 if input.numel() else 0)
    if weights is None:
        weights = input.new_ones(input._shape, dtype=int64)
    elif not expect_tensor(weights, "The weights").dtype.is_floating_point:
        weights = cast(weights, float64)
    return zeros(size, dtype=weights.dtype).index_add(0, cast(input, int64), weights)


def _extremes(x: Tensor) -> list[Any]:
    return [each.item() for each in (x.detach().amin(), x.detach().amax())] if x.numel() else [0, 0]


@operation
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Counts in equal bins from min to max. If those are equal, the bins span the values."""
    check_floating(input, "histc")
    low, high = _extremes(input) if min == max and input.numel() else (min, max)
    if bins <= 0 or not (math.isfinite(high - low) and low <= high):
        raise RuntimeError(f"histc() cannot make {bins} bins from {low} to {high}.")
    low, high = (low - 1, high + 1) if low == high else (low, high)
    x = cast(input.detach().flatten(), float64)
    inside = (x >= low) & (x <= high)
    slots = cast(where(inside, (x - low) * bins / (high - low), 0), int64).clamp(max=bins - 1)
    return cast(zeros(bins, dtype=int64).index_add(0, slots, cast(inside, int64)), input.dtype)


@fused
def _bisected(rows: Tensor, values: Tensor, right: bool) -> Tensor:
    """How many elements of its row come before each value: a binary search, in a fixed number of rounds."""
    size, found = rows._shape[-1], values.new_zeros(values._shape, dtype=int64)
    for bit in reversed(range(size.bit_length())):
        further = (found + 2**bit).clamp(max=size)
        met = gather(rows, -1, further - 1)
        before = (met <= values) | isnan(values) if right else ~((met >= values) | isnan(met))
        found = where(before, further, found)
    return found


@operation
def searchsorted(
    sorted_sequence: Tensor, input: Tensor | float, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """Where each value would go in a sorted row: before its equals, or with `right` after them."""
    dtype = result_type(sorted_sequence, input)
    rows, values = cast(sorted_sequence.detach(), dtype), as_tensor(input, dtype).detach()
    if not rows.ndim or (rows.ndim > 1 and rows._shape[:-1] != values._shape[:-1]):
        raise RuntimeError(f"searchsorted() cannot look for values of shape {values._shape} in shape {rows._shape}.")
    found = _bisected(rows, values if rows.ndim > 1 else values.flatten(), bool(right))
    return cast(found, int32 if out_int32 else int64).reshape(values._shape)


def bucketize(input: Tensor | float, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    check_rank(boundaries, 1, "bucketize")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


def isin(elements: Tensor, test_elements: Tensor | float, *, invert: bool = False) -> Tensor:
    wanted = test_elements._array() if isinstance(test_elements, Tensor) else test_elements
    return from_numpy(np.asarray(np.isin(expect_tensor(elements)._array(), wanted, invert=invert)))
