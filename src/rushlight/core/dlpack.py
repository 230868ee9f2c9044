"""Tensors to and from other libraries, through DLPack. Both directions copy, so that no write crosses."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.core.devices import DeviceLike, check_device
from rushlight.core.functions.creation import from_numpy
from rushlight.core.tensor import Tensor

_CPU = 1, 0  # DLPack's type of device, and its number
_NO_SHARING = "Rushlight cannot share a tensor's memory with another library. Leave copy=False out."


def device_of(tensor: Tensor) -> tuple[int, int]:
    return _CPU


def capsule_of(tensor: Tensor, *, copy: bool | None = None, **options: Any) -> Any:
    """`Tensor.__dlpack__`. PyTorch ignores a read-only flag, and its writes would reach values that a graph saved."""
    if copy is False:
        raise BufferError(_NO_SHARING)
    if tensor.requires_grad:
        raise BufferError("Can't export a tensor that requires grad. Use tensor.detach().")
    return np.array(tensor._array(), order="C").__dlpack__(**options)


def to_dlpack(tensor: Tensor) -> Any:
    """A DLPack capsule with a copy of the values. Most libraries' `from_dlpack` take the tensor itself."""
    return capsule_of(tensor)


class _Capsule:
    """NumPy takes an object that gives a capsule, but no capsule."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def from_dlpack(ext_tensor: Any, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """A copy of another library's array on the CPU, or of a DLPack capsule."""
    check_device(device)
    if copy is False:
        raise BufferError(_NO_SHARING)
    is_capsule = type(ext_tensor).__name__ == "PyCapsule"
    if not is_capsule and not hasattr(ext_tensor, "__dlpack__"):
        raise TypeError(f"from_dlpack takes a capsule or an object with __dlpack__, not {type(ext_tensor).__name__}.")
    source: Any = _Capsule(ext_tensor) if is_capsule else ext_tensor
    try:
        return from_numpy(np.from_dlpack(source))
    except (RuntimeError, BufferError) as error:
        raise BufferError(f"{error} Rushlight takes arrays on the CPU, and no bfloat16 or complex numbers.") from None
