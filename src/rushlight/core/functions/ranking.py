"""The order of an array's elements along its rows. Equal ones keep their order, and NaN is the largest.

NumPy sorts and partitions plain integers with vector instructions, many times faster than it does a stable argsort.
So each element becomes one integer, with its rank among values in the high bits and its position in the low ones.
"""

from __future__ import annotations

import numpy as np

from rushlight.backends.cpu import get_num_threads

PACK_FROM = 512  # elements; fewer do not repay the passes that packing takes
PIECE = 2**16  # elements worked on at once: larger temporaries leave the cache, and need fresh pages
SAMPLE_STEP = 64


def _float_keys(array: np.ndarray) -> np.ndarray:
    """int32 in the order of float32 values."""
    bits = array.view(np.int32)
    sign, keys = bits >> 31, np.bitwise_and(bits, 0x7FFFFFFF, order="C")
    keys ^= sign
    keys -= sign  # from sign and size to two's complement, in which -0.0 equals 0.0
    np.copyto(keys, 0x7FFFFFFF, where=np.isnan(array))
    return keys


def _pack(rows: np.ndarray, descending: bool, packed: np.ndarray) -> bool:
    """Fill `packed`, unless the values leave no room for the positions."""
    size = rows.shape[1]
    unit = 1 << (size - 1).bit_length()
    room = 2**63 // unit
    if rows.size < PACK_FROM or rows.dtype == np.float64 or room < 2**31:
        return False
    if rows.dtype == np.int64 and not -room <= int(rows.min()) <= int(rows.max()) < room:
        return False
    for start in range(0, size, PIECE):
        values, piece = rows[:, start : start + PIECE], packed[:, start : start + PIECE]
        keys = _float_keys(values) if rows.dtype == np.float32 else values
        np.multiply(~keys if descending else keys, unit, dtype=np.int64, out=piece)
        piece += np.arange(start, start + piece.shape[1])
    return True


def _stable_order(rows: np.ndarray, descending: bool) -> np.ndarray:
    if descending:
        return rows.shape[1] - 1 - np.argsort(rows[:, ::-1], kind="stable")[:, ::-1]
    return np.argsort(rows, kind="stable")


def _contenders(vector: np.ndarray, count: int, descending: bool) -> np.ndarray:
    """The positions of a few elements that include the first `count`: those no later than a sample's `count`-th."""
    sample = np.sort(vector[::SAMPLE_STEP])
    beaten = vector < sample[-count] if descending else vector > sample[count - 1]
    return np.flatnonzero(~beaten)


def _rank(rows: np.ndarray, descending: bool, start: int, out: np.ndarray) -> None:
    size, stop = rows.shape[1], start + out.shape[1]
    if len(rows) == 1 and 4 * SAMPLE_STEP * stop <= size:
        places = _contenders(rows[0], stop, descending)
        if 2 * len(places) < size:
            _rank(rows[:, places], descending, start, out)
            out[:] = places[out]
            return
    packed = out if out.shape == rows.shape else np.empty(rows.shape, np.int64)
    if not _pack(rows, descending, packed):
        out[:] = _stable_order(rows, descending)[:, start:stop]
        return
    if stop < size:
        packed.partition(stop - 1)
    if stop == size or stop - start > 1:
        packed[:, :stop].sort()
    np.bitwise_and(packed[:, start:stop], (1 << (size - 1).bit_length()) - 1, out=out)


def rank(rows: np.ndarray, descending: bool, start: int, out: np.ndarray) -> None:
    """Fill each row of `out` with where the elements stand that come from `start` on in that row's sorted order."""
    if not out.size:
        return
    step = max(PIECE // rows.shape[1], 1)
    firsts = range(0, len(rows), step)

    def piece(first: int) -> None:
        _rank(rows[first : first + step], descending, start, out[first : first + step])

    threads = min(get_num_threads(), len(firsts))
    if threads == 1:
        for first in firsts:
            piece(first)
        return
    from concurrent.futures import ThreadPoolExecutor  # slow to import, and seldom needed

    with ThreadPoolExecutor(threads) as pool:  # NumPy sorts without the interpreter's lock
        list(pool.map(piece, firsts))
