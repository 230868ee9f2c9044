"""Choosing the register tile of a product, and estimating its time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from rushlight.backends.cpu.axes import Axis
from rushlight.compiler.request import Machine

A, B, OUT, RANGES = range(4)  # a product's operands; most have no ranges
FMAS_PER_CYCLE = 2
LOADS_PER_CYCLE = 1.8
FMA_LATENCY = 4
MAX_PASSED_ROWS = 8  # more rows than this need their stride compiled in, or their addresses run out of registers
UNIT = Axis(1, (0, 0, 0, 0))


class Tile(NamedTuple):
    """Sums held in registers: `rows` along one axis of the result by `columns` along another.

    Lanes run along the column axis, and `columns` counts vectors; or, in a `dot` tile, along a summed axis.
    """

    vector: Axis
    row: Axis
    column: Axis
    rows: int
    columns: int
    dot: bool
    cycles: float  # for the whole product


def _options(axes: Sequence[Axis]) -> Iterator[tuple[Axis, Axis, Axis]]:
    tiled = [axis for axis in axes if not any(axis.strides[RANGES:])]  # a range holds for a whole tile
    free = [axis for axis in tiled if axis.strides[OUT]]
    # Where no axis is contiguous, one lane does the work.
    for vector in [axis for axis in tiled if set(axis.strides) <= {0, 1}] or [Axis(1, (0, 0, 1, 0))]:
        if vector.strides[OUT]:
            for row in [axis for axis in free if axis is not vector] or [UNIT]:
                yield vector, row, vector
        else:
            for row in [axis for axis in free if not axis.strides[B]] or [UNIT]:
                for column in [axis for axis in free if axis.strides[B]] or [UNIT]:
                    yield vector, row, column


@lru_cache(maxsize=8192)
def best_tile(axes: tuple[Axis, ...], lanes: int, machine: Machine, any_rows: bool) -> Tile:
    """The fastest tile by a count of multiply-adds, loads and stores. `any_rows` allows compiling a stride in."""
    points = prod(axis.extent for axis in axes)
    summed = prod(axis.extent for axis in axes if not axis.strides[OUT])
    best: Tile | None = None
    for vector, row, column in _options(axes):
        dot = not vector.strides[OUT]
        width = column.extent if dot else -(-column.extent // lanes)
        depth = summed // vector.extent * -(-vector.extent // lanes) if dot else summed
        repeats = points // summed // row.extent // column.extent
        most_rows = 16 if any_rows or max(row.strides[:2]) <= 1 else MAX_PASSED_ROWS
        for columns in range(1, min(width, 6) + 1):
            for rows in range(1, min(row.extent, most_rows) + 1):
                loads = [
                    (rows if row.strides[operand] else 1) * (columns if column.strides[operand] else 1)
                    for operand in (A, B)
                ]
                if rows * columns + min(loads) + 1 > machine.registers:
                    break
                streamed = sum(count for count, stride in zip(loads, vector.strides) if stride)
                # A panel of vectors that leaves the first cache comes at about one in two cycles.
                far = 2.2 if depth * streamed * machine.vector_bytes > machine.l1_bytes // 2 else 0
                if all(
                    vector.strides[:RANGES]
                ):  # nothing is reused, so whole rows are read in sequence rather than in strips
                    far = 1.2 + 1 / columns
                whole, rest = divmod(width, columns)
                counts = [(-(-width // columns), columns)] if dot else [(whole, columns), (bool(rest), rest)]
                cycles = 0.0
                for count, used in counts:
                    share = used / columns
                    moved = sum(n * share if column.strides[operand] else n for operand, n in enumerate(loads))
                    fmas = rows * used / FMAS_PER_CYCLE
                    step = max(fmas, moved / LOADS_PER_CYCLE, FMA_LATENCY, streamed * share * far) + moved / 20
                    cycles += count * (depth * step + rows * used * (4 if dot else 1) + 8)
                cycles *= -(-row.extent // rows) * repeats
                if best is None or cycles < best.cycles:
                    best = Tile(vector, row, column, rows, columns, dot, cycles)
    assert best is not None
    return best
