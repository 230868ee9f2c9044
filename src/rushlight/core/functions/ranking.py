"""The order of an array's elements along its last axis. Equal ones keep their order, and NaN is the largest.

NumPy sorts and partitions plain integers with vector instructions, many times faster than it does a stable argsort.
So each element becomes one integer, with its rank among values in the high bits and its position in the low ones.
"""

from __future__ import annotations

import numpy as np

PACK_FROM = 512  # elements; fewer do not repay the passes that packing takes
SAMPLE_STEP = 64


def _float_keys(array: np.ndarray) -> np.ndarray:
    """int32 in the order of float32 values."""
    bits = array.view(np.int32)
    sign, keys = bits >> 31, np.bitwise_and(bits, 0x7FFFFFFF, order="C")
    keys ^= sign
    keys -= sign  # from sign and size to two's complement, in which -0.0 equals 0.0
    np.copyto(keys, 0x7FFFFFFF, where=np.isnan(array))
    return keys


def _packed(array: np.ndarray, descending: bool) -> np.ndarray | None:
    """None where the values leave no room for the positions."""
    size = array.shape[-1]
    spare = 63 - (size - 1).bit_length()
    if array.size < PACK_FROM or array.dtype == np.float64 or spare < 31:
        return None
    if array.dtype == np.int64 and not -(2**spare) <= int(array.min()) <= int(array.max()) < 2**spare:
        return None
    keys = _float_keys(array) if array.dtype == np.float32 else array
    packed = np.multiply(keys, 1 << (63 - spare), dtype=np.int64, order="C")
    positions = np.arange(size)
    if descending:
        return np.subtract(positions - (1 << (63 - spare)), packed, out=packed)  # ~key, so the lowest cannot overflow
    return np.add(packed, positions, out=packed)


def _stable_order(array: np.ndarray, descending: bool) -> np.ndarray:
    if descending:
        return array.shape[-1] - 1 - np.argsort(array[..., ::-1], kind="stable")[..., ::-1]
    return np.argsort(array, kind="stable")


def _contenders(vector: np.ndarray, count: int, descending: bool) -> np.ndarray:
    """The positions of a few elements that include the first `count`: those no later than a sample's `count`-th."""
    sample = np.sort(vector[::SAMPLE_STEP])
    beaten = vector < sample[-count] if descending else vector > sample[count - 1]
    return np.flatnonzero(~beaten)


def ranked(array: np.ndarray, descending: bool, start: int, stop: int) -> np.ndarray:
    """Where the elements stand that come `start` to `stop` in the sorted order."""
    size = array.shape[-1]
    if array.ndim == 1 and 0 < 4 * SAMPLE_STEP * stop <= size:
        places = _contenders(array, stop, descending)
        if 2 * len(places) < size:
            return places[ranked(array[places], descending, start, stop)]
    if start == stop or (packed := _packed(array, descending)) is None:
        return _stable_order(array, descending)[..., start:stop]
    if stop < size:
        packed.partition(stop - 1)
    if stop == size or stop - start > 1:
        packed[..., :stop].sort()
    wanted = packed[..., start:stop]
    wanted &= (1 << (size - 1).bit_length()) - 1
    return wanted
