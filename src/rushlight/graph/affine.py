"""Affine index maps: how a position in one space names an element of a tensor."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from math import prod

from rushlight.graph.node import Shape

Terms = tuple[tuple[int, int], ...]  # (axis of the space, coefficient), by axis; none for an axis of size 1
Index = tuple[tuple[int, Terms], ...]  # for each axis of the tensor: (offset, terms)
Strides = tuple[int, ...]


def entry(space: Shape, offset: int, terms: Iterable[tuple[int, int]]) -> tuple[int, Terms]:
    return offset, tuple(sorted(term for term in terms if term[1] and space[term[0]] != 1))


@lru_cache(maxsize=4096)
def select(space: Shape, axes: tuple[int | None, ...]) -> Index:
    """Read each axis of the tensor along one axis of the space, or at 0 for None."""
    return tuple((0, ()) if axis is None or space[axis] == 1 else (0, ((axis, 1),)) for axis in axes)


@lru_cache(maxsize=4096)
def identity(shape: Shape) -> Index:
    return select(shape, tuple(range(len(shape))))


@lru_cache(maxsize=4096)
def broadcasting(shape: Shape, space: Shape) -> Index:
    """Read a tensor of `shape`, repeated to fill `space`."""
    extra = len(space) - len(shape)
    return select(space, tuple(None if size == 1 else extra + axis for axis, size in enumerate(shape)))


@lru_cache(maxsize=16384)
def compose(first: Index, second: Index) -> Index:
    """`first` reads a tensor from space A and `second` reads A from space B: read the tensor from B."""
    result = []
    for offset, terms in first:
        merged: dict[int, int] = {}
        for middle, factor in terms:
            inner_offset, inner_terms = second[middle]
            offset += factor * inner_offset
            for axis, coefficient in inner_terms:
                merged[axis] = merged.get(axis, 0) + factor * coefficient
        result.append((offset, tuple(sorted(term for term in merged.items() if term[1]))))
    return tuple(result)


@lru_cache(maxsize=16384)
def locate(index: Index, strides: Strides, rank: int) -> tuple[int, Strides]:
    """The offset and the strides, over a space of `rank` axes, of reading a tensor laid out with `strides`."""
    start, steps = 0, [0] * rank
    for (offset, terms), stride in zip(index, strides):
        start += offset * stride
        for axis, coefficient in terms:
            steps[axis] += coefficient * stride
    return start, tuple(steps)


@lru_cache(maxsize=16384)
def bounds(index: Index, space: Shape) -> tuple[tuple[int, int], ...]:
    """The lowest and highest position read on each axis of the tensor."""
    return tuple(
        (
            offset + sum(min(0, step * (space[axis] - 1)) for axis, step in terms),
            offset + sum(max(0, step * (space[axis] - 1)) for axis, step in terms),
        )
        for offset, terms in index
    )


@lru_cache(maxsize=4096)
def dense(shape: Shape, order: tuple[int, ...] | None = None) -> Strides:
    """Strides without gaps, for axes in `order` from outermost to innermost. An axis of size 1 gets 0."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        if shape[axis] != 1:
            strides[axis] = step
            step *= shape[axis]
    return tuple(strides)


@lru_cache(maxsize=4096)
def order_of(strides: Strides) -> tuple[int, ...]:
    """Axes from outermost to innermost. Those that do not move through memory come first."""
    return tuple(sorted(range(len(strides)), key=lambda axis: (strides[axis] != 0, -abs(strides[axis]))))


@lru_cache(maxsize=4096)
def regroup(source: Shape, target: Shape) -> tuple[Shape, Index, Index]:
    """A reshape as a merge and then a split: the merged shape, read from `source` and from `target`."""
    shapes = source, target
    remaining = [[axis for axis, size in enumerate(shape) if size != 1] for shape in shapes]
    merged: list[int] = []
    indices: tuple[list[tuple[int, Terms]], ...] = [], []
    while remaining[0]:
        sizes = [1, 1]
        terms: tuple[list[tuple[int, int]], ...] = [], []
        while sizes[0] != sizes[1] or sizes[0] == 1:
            side = int(sizes[1] < sizes[0])
            axis = remaining[side].pop()
            terms[side].insert(0, (axis, sizes[side]))
            sizes[side] *= shapes[side][axis]
        merged.insert(0, sizes[0])
        for side in 0, 1:
            indices[side].insert(0, (0, tuple(terms[side])))
    return tuple(merged), tuple(indices[0]), tuple(indices[1])


@lru_cache(maxsize=4096)
def through_merge(index: Index, merge: Index) -> Index | None:
    """Restate `index` over the merged space of `regroup`, or None where merged axes do not advance as one."""
    result = []
    for offset, terms in index:
        steps, merged = dict(terms), []
        for group, (_, members) in enumerate(merge):
            unit = steps.get(members[-1][0], 0)
            if any(steps.get(axis, 0) != unit * weight for axis, weight in members):
                return None
            if unit:
                merged.append((group, unit))
        result.append((offset, tuple(merged)))
    return tuple(result)


def inverted(index: Index, space: Shape, shape: Shape) -> Index | None:
    """Read the space from a tensor of `shape`, if `index` does no more than reorder its axes and add some of size 1."""
    axes = {terms[0][0]: axis for axis, (_, terms) in enumerate(index) if terms}
    back = select(shape, tuple(axes.get(axis) for axis in range(len(space))))
    undone = compose(index, back) == identity(shape) and compose(back, index) == identity(space)
    return back if undone and prod(space) == prod(shape) else None


def flat(strides: Strides) -> Index:
    """Strides, as a map into one-dimensional memory."""
    return ((0, tuple((axis, stride) for axis, stride in enumerate(strides) if stride)),)


@lru_cache(maxsize=4096)
def reshaped_strides(source: Shape, strides: Strides, target: Shape) -> Strides | None:
    """The strides of a reshape that moves no data, or None."""
    if 0 in source:
        return dense(target)
    _, merge, split = regroup(source, target)
    index = through_merge(flat(strides), merge)
    return None if index is None else locate(compose(index, split), (1,), len(target))[1]
