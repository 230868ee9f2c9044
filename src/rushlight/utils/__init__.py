"""PyTorch's module paths, as re-exports."""

from rushlight.utils import data, dlpack

__all__ = ["data", "dlpack"]
