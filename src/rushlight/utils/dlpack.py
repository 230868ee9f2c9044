"""Tensors to and from other libraries."""

from rushlight.core.dlpack import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
