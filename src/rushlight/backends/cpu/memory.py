"""Memory for computed values. Freed blocks are reused, because fresh pages cost more than most kernels."""

from __future__ import annotations

import contextlib
import os
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from rushlight.graph.affine import Strides
from rushlight.graph.dtypes import DType
from rushlight.graph.node import Shape

ALIGNMENT = 64
SPARE_BYTES = 256 * 2**20  # the most that freed blocks may hold
SPARE_BLOCKS = 2**14


@cache
def capacity() -> int:
    """The bytes that this process could ever hold. Linux promises more than that, and kills whoever takes it."""
    limits = [2**62]  # Windows refuses what it cannot back
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for file in "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes":
        with contextlib.suppress(ValueError, OSError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


class _Heap:
    def __init__(self) -> None:
        self.spare: dict[int, list[tuple[tuple[np.ndarray, int], int]]] = {}
        self.spare_bytes = 0
        self.spare_blocks = 0
        self.used_bytes = 0

    def release_spare(self) -> None:
        self.spare, self.spare_bytes, self.spare_blocks = {}, 0, 0


_heap = _Heap()


def check_fits(size: int) -> None:
    """Raise MemoryError unless `size` more bytes fit in the machine."""
    if size + _heap.used_bytes > capacity():
        raise MemoryError(
            f"Cannot allocate {size / 2**30:,.1f} GiB: this machine has {capacity() / 2**30:,.1f} GiB, "
            f"and tensors already hold {_heap.used_bytes / 2**30:,.1f} GiB."
        )


class Buffer:
    """An address, and what keeps the memory there alive."""

    __slots__ = ("address", "owner")

    def __init__(self, address: int, owner: object) -> None:
        self.address = address
        self.owner = owner


class Block(Buffer):
    """A buffer that owns `size` aligned bytes."""

    __slots__ = ("reusable", "size")
    owner: tuple[np.ndarray, int]  # and where in it the block starts

    def __init__(self, size: int, reusable: bool = True) -> None:
        self.size, self.reusable = 0, reusable
        try:
            self.owner, self.address = _heap.spare[size].pop()
            _heap.spare_bytes -= size
            _heap.spare_blocks -= 1
        except (KeyError, IndexError):
            check_fits(size)
            array = np.empty(size + ALIGNMENT, np.uint8)
            start = -(address := array.ctypes.data) % ALIGNMENT
            self.owner, self.address = (array, start), address + start
        self.size = size
        _heap.used_bytes += size

    def __del__(self, heap: _Heap = _heap, most: int = SPARE_BYTES, blocks: int = SPARE_BLOCKS) -> None:
        # The defaults outlive the module's globals when the interpreter shuts down.
        size = self.size
        heap.used_bytes -= size
        if 0 < size <= most // 4 and self.reusable:
            if heap.spare_bytes + size > most or heap.spare_blocks > blocks:
                heap.release_spare()
            heap.spare.setdefault(size, []).append((self.owner, self.address))
            heap.spare_bytes += size
            heap.spare_blocks += 1


class _Exposed:
    __slots__ = ("__array_interface__", "buffer")

    def __init__(self, buffer: Buffer, interface: dict[str, object]) -> None:
        self.buffer = buffer
        self.__array_interface__ = interface


def as_array(buffer: Buffer, shape: Shape, dtype: DType, strides: Strides, writable: bool = False) -> np.ndarray:
    """The buffer as an array. While the array lives, the buffer counts as shared and is never overwritten."""
    interface = _interface(shape, dtype, strides) | {"data": (buffer.address, not writable)}
    return np.asarray(_Exposed(buffer, interface))


@lru_cache(maxsize=1024)
def _interface(shape: Shape, dtype: DType, strides: Strides) -> dict[str, object]:
    steps = tuple([stride * dtype.itemsize for stride in strides])
    return {"version": 3, "shape": shape, "typestr": dtype.numpy.str, "strides": steps}


def copy_of(array: np.ndarray, dtype: DType) -> Block:
    """The array's values, converted to `dtype`, in row-major order."""
    block = Block(array.size * dtype.itemsize)
    source = array != 0 if array.dtype.kind == "b" else array  # NumPy lets a bool hold any byte
    memory, start = block.owner
    np.ndarray(array.shape, dtype.numpy, memory, start)[...] = source
    return block
