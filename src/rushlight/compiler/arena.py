"""Laying buffers out in one block of memory, so that those which are never alive together share space."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Mapping
from typing import TypeVar

K = TypeVar("K", bound=Hashable)
ALIGNMENT = 64


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def lay_out(buffers: Mapping[K, tuple[int, int, int]]) -> tuple[dict[K, int], int]:
    """Offsets and the total size, for buffers given as (bytes, first moment, last moment)."""
    events = sorted(
        [(first, False, -size, n) for n, (size, first, _) in enumerate(buffers.values())]
        + [(last, True, -size, n) for n, (size, _, last) in enumerate(buffers.values())]
    )
    offsets = [0] * len(buffers)
    gaps: list[tuple[int, int]] = []  # (start, end), in order
    total = 0
    for _, ends, negated, number in events:
        size = aligned(-negated)
        if not size:
            continue
        if ends:
            _release(gaps, offsets[number], offsets[number] + size)
            continue
        fitting = [(end - start, at) for at, (start, end) in enumerate(gaps) if end - start >= size]
        if fitting:
            at = min(fitting)[1]
            start, end = gaps[at]
            gaps[at : at + 1] = [(start + size, end)] if start + size < end else []
        else:
            start = gaps.pop()[0] if gaps and gaps[-1][1] == total else total
            total = start + size
        offsets[number] = start
    return dict(zip(buffers, offsets)), total


def _release(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    at = bisect_left(gaps, (start, end))
    if at < len(gaps) and gaps[at][0] == end:
        end = gaps.pop(at)[1]
    if at and gaps[at - 1][1] == start:
        at -= 1
        start = gaps.pop(at)[0]
    gaps.insert(at, (start, end))
