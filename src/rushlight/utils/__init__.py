"""PyTorch's module paths, as re-exports."""

from rushlight.utils import data

__all__ = ["data"]
