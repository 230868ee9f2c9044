"""Square brackets.

Integers, slices, None and the ellipsis make a view. Tensors, lists and arrays then pick from that view: the axes that
they index are merged into one, so that any number of them take one gather or one scatter.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from rushlight.core.context import context
from rushlight.core.data import from_array, number
from rushlight.core.functions.arguments import check_same_type, operation, resized
from rushlight.core.functions.conversion import clone
from rushlight.core.functions.creation import tensor
from rushlight.core.functions.gathering import checked_index, coordinates
from rushlight.core.functions.inplace import spread
from rushlight.core.functions.promotion import Operand
from rushlight.core.functions.shapes import position_in
from rushlight.core.tensor import Tensor, from_value, record, taped
from rushlight.graph.dtypes import bool_, int32, int64, uint8
from rushlight.graph.elementwise import WHERE
from rushlight.graph.indexing import GATHER, SCATTER, SCATTER_ADD
from rushlight.graph.node import Node, Op, Shape, ShapeError, V, broadcast, checked_shape
from rushlight.graph.views import PERMUTE, RESHAPE, SLICE, band, inverse, reshape

Picks = list[tuple[int, Tensor | np.ndarray]]  # each with the first axis of the view that it indexes


def _span(item: slice, size: int) -> tuple[int, int, int]:
    if item.step is not None and operator.index(item.step) <= 0:
        raise ValueError(f"A slice's step must be greater than zero, not {item.step}. To reverse, use flip().")
    start, stop, step = item.indices(size)
    count = len(range(start, stop, step))
    return start if count else 0, step if count > 1 else 1, count


def _is_mask(item: Tensor | np.ndarray) -> bool:
    return item.dtype is bool_ if isinstance(item, Tensor) else item.dtype.kind == "b"


def _normalised(item: Any) -> Any:
    """One entry of a key as an int, a slice, None, the ellipsis, or a tensor or array of integers or bools."""
    if item is None or item is Ellipsis or type(item) is int or type(item) is slice:
        return item
    if isinstance(item, Tensor):
        if item.dtype is bool_ or item.dtype is uint8:
            return item.to(bool_)
        if not item._shape and not item.dtype.is_floating_point:
            return item.item() if context.trace is None else item.to(int64)
        if item.dtype is not int64 and item.dtype is not int32:
            raise IndexError(f"A tensor used as an index must be of int64, int32 or bool, not {item.dtype}.")
        return item
    if isinstance(item, bool | np.bool_):
        return np.array(item)
    if isinstance(item, np.ndarray | Sequence) and not isinstance(item, str | bytes):
        array = np.asarray(item)
        if array.dtype.kind in "iub" or not array.size:
            return array if array.ndim or array.dtype.kind == "b" else int(array)
        raise IndexError(f"A list or array used as an index must hold integers or bools, not {array.dtype}.")
    if hasattr(item, "__index__"):
        return operator.index(item)
    error = IndexError if isinstance(item, float | np.floating) else TypeError
    raise error(f"An index is an integer, slice, None, ..., or integer or bool tensor, not {type(item).__name__}.")


def _entries(key: Any) -> list[Any]:
    nested = Tensor | Sequence | np.ndarray | slice | None
    # As in PyTorch, a short list that holds anything but numbers stands for a tuple.
    is_tuple = type(key) is list and len(key) < 32 and any(isinstance(item, nested) or item is ... for item in key)
    return [_normalised(item) for item in (key if is_tuple or isinstance(key, tuple) else (key,))]


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if isinstance(item, Tensor | np.ndarray) and _is_mask(item) else 1


def _split_key(input: Tensor, key: Any) -> tuple[Tensor, Picks]:
    """The view that a key's plain entries make, and its other entries."""
    source, entries = input._shape, _entries(key)
    spare = len(source) - sum(map(_axes_used, entries))
    if spare < 0:
        raise IndexError(f"too many indices for a tensor of shape {source}")
    region: list[tuple[int, int, int | None]] = []
    shape: list[int] = []
    picks: Picks = []
    for item in (*entries, ...):
        axis, whole = len(region), 0
        if type(item) is int:
            region.append((position_in(item, source[axis], axis), 1, None))
        elif type(item) is slice:
            region.append(span := _span(item, source[axis]))
            shape.append(span[2])
        elif item is None:
            shape.append(1)
        elif item is Ellipsis:
            whole, spare = spare, 0
        elif whole := _axes_used(item):
            if _is_mask(item) and item.shape != source[axis : axis + whole]:
                raise IndexError(f"A mask of shape {tuple(item.shape)} does not fit {source} at dimension {axis}.")
            picks.append((len(shape), item))
        else:  # True or False adds an axis, and masks it
            picks.append((len(shape), item.reshape(1)))
            shape.append(1)
        region += [(0, 1, size) for size in source[axis : axis + whole]]
        shape += source[axis : axis + whole]
    view = input
    if any(count != size for (_, _, count), size in zip(region, source)):
        view = view._viewed(SLICE, tuple(region))
    if view._shape != tuple(shape) or (view is input and not picks):
        view = view._viewed(RESHAPE, tuple(shape))
    return view, picks


class _Picking(NamedTuple):
    order: tuple[int, ...]  # of the view's axes, with the indexed ones brought together
    merged: Shape  # the view in that order, with those axes as one
    axis: int  # which that one is
    positions: Node  # along it
    shape: Shape  # of what is picked

    def source(self, view: V) -> V:
        return reshape(_permuted(view, self.order), self.merged)


def _permuted(x: V, order: tuple[int, ...]) -> V:
    return x if order == tuple(range(len(order))) else PERMUTE(x, attrs=order)


def _positions(shape: Shape, picks: Picks) -> dict[int, Node]:
    """The checked positions on each indexed axis. Masks are read."""
    positions = {}
    for axis, item in picks:
        if _is_mask(item):
            found = coordinates(item._array() if isinstance(item, Tensor) else item)
            positions.update({each: from_array(array, int64) for each, array in enumerate(found, axis)})
        elif isinstance(item, Tensor):
            positions[axis] = checked_index(item, axis, shape[axis], from_end=True)
        else:
            for extreme in (item.min(), item.max()) if item.size else ():
                position_in(int(extreme), shape[axis], axis)
            positions[axis] = from_array(item.astype(np.int64) % (shape[axis] or 1), int64)
    return positions


def _picking(source: Shape, picks: Picks) -> _Picking:
    positions = _positions(source, picks)
    shapes = [node.shape for node in positions.values()]
    try:
        picked = reduce(broadcast, shapes)
    except ShapeError:
        raise IndexError(f"Indices of shapes {', '.join(map(str, shapes))} cannot be broadcast together.") from None
    others = [axis for axis in range(len(source)) if axis not in positions]
    # What is picked takes the place of the indexed axes if they are neighbours, and otherwise comes first.
    # A scalar acts as an integer does, so it has no say in this.
    places = {sum(other < axis for other in others) for axis, node in positions.items() if node.shape}
    at = places.pop() if len(places) == 1 else 0
    before, after = (tuple([source[axis] for axis in axes]) for axes in (others[:at], others[at:]))
    (_, flat), *rest = positions.items()
    for axis, node in rest:
        flat = flat * number(source[axis], int64) + node
    return _Picking(
        (*others[:at], *positions, *others[at:]),
        (*before, prod([source[axis] for axis in positions]), *after),
        at,
        reshape(flat, (*[1] * len(before), prod(picked), *[1] * len(after))),
        checked_shape((*before, *picked, *after)),
    )


def getitem(input: Tensor, key: Any) -> Tensor:
    shape = input._shape
    if type(key) is int and shape:
        return input._viewed(SLICE, band(shape, 0, position_in(key, shape[0], 0), None))
    if type(key) is slice and shape:
        return input._viewed(SLICE, (_span(key, shape[0]), *[(0, 1, size) for size in shape[1:]]))
    if type(key) is Tensor and key.dtype is int64 and len(key._shape) == 1 and shape:
        checked_shape((*key._shape, *shape[1:]))
        rows = checked_index(key, 0, shape[0], from_end=True)
        return record(GATHER, (input, reshape(rows, key._shape + (1,) * (len(shape) - 1))), 0)
    view, picks = _split_key(input, key)
    if not picks:
        return view
    picking, value = _picking(view._shape, picks), taped(view)
    gathered = GATHER(picking.source(value), value.lift(picking.positions), attrs=picking.axis)
    return from_value(reshape(gathered, picking.shape))


def _fitted(value: Any, like: Tensor, shape: Shape) -> Tensor:
    """An assigned value in the target's type and shape. It may have spare leading dimensions of size 1."""
    if isinstance(value, np.ndarray | list | tuple):
        value = tensor(value, like.dtype)
    while isinstance(value, Tensor) and len(value._shape) > len(shape) and value._shape[0] == 1:
        value = value.squeeze(0)
    return spread(value, like, shape)


def _put(op: Op, view: Tensor, picks: Picks, value: Any) -> None:
    if isinstance(value, Tensor) and value._shape:
        check_same_type(view, value, "index_put")
    is_scalar = prod(value._shape) == 1 if isinstance(value, Tensor) else np.isscalar(value)
    axis, first = picks[0]
    if op is SCATTER and is_scalar and len(picks) == 1 and isinstance(first, Tensor) and _is_mask(first):
        mask = reshape(first._read(), (*first._shape, *[1] * (len(view._shape) - axis - len(first._shape))))
        view._write(record(WHERE, (mask, _fitted(value, view, ()), view)))
        return
    picking = _picking(view._shape, picks)
    source, axis = picking.source(taped(view)), picking.axis
    values = reshape(
        taped(_fitted(value, view, picking.shape)), resized(source.shape, axis, prod(picking.positions.shape))
    )
    result = op(source, source.lift(picking.positions), values, attrs=axis)
    result = reshape(result, tuple([view._shape[each] for each in picking.order]))
    view._write(from_value(_permuted(result, inverse(picking.order))))


def setitem(input: Tensor, key: Any, value: Operand | np.ndarray | Sequence[Any]) -> None:
    view, picks = _split_key(input, key)
    if picks:
        _put(SCATTER, view, picks, value)
    else:
        view._write(_fitted(value, view, view._shape))


@operation
def index_put_(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """input[indices] = values, or with `accumulate` a sum that counts repeated positions each time."""
    view, picks = _split_key(input, tuple(indices))
    if picks:
        _put(SCATTER_ADD if accumulate else SCATTER, view, picks, values)
    else:
        view._write(_fitted(view + values if accumulate else values, view, view._shape))
    return input


def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    return index_put_(clone(input), indices, values, accumulate)
