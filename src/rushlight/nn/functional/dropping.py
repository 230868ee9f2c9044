"""Inverted dropout: what is kept is scaled up, so that the expected value stays the same."""

from __future__ import annotations

from rushlight.core import Tensor, rand
from rushlight.core.data import number
from rushlight.core.functions.arguments import check_floating, expect_tensor
from rushlight.core.fused import fused
from rushlight.core.tensor import wrap
from rushlight.graph.node import ShapeError


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"The dropout probability must lie between 0 and 1, but got {p}.")


@fused
def _dropout(x: Tensor, draws: Tensor, p: Tensor, scale: Tensor) -> Tensor:
    return x * ((draws >= p).to(x.dtype) * scale)


def _drop(x: Tensor, p: float, training: bool, inplace: bool, shared_axes: int) -> Tensor:
    """One draw serves all elements along the last `shared_axes` axes."""
    check_probability(p)
    if not training or p == 0:
        return x
    check_floating(expect_tensor(x), "dropout")
    draws = rand(x._shape[: len(x._shape) - shared_axes] + (1,) * shared_axes)
    scale = number(1 / (1 - p) if p < 1 else 0, x.dtype)
    result = _dropout(x, draws, wrap(number(p, draws.dtype)), wrap(scale))  # as tensors, for p may follow a schedule
    return x._write(result) if inplace else result


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability p, and divide the others by 1 − p."""
    return _drop(input, p, training, inplace, 0)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Dropout of whole channels of (N, C, L) or (C, L)."""
    if input.dim() not in (2, 3):
        raise ShapeError(f"dropout1d expects 2 or 3 dimensions but got shape {input._shape}.")
    return _drop(input, p, training, inplace, 1)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Dropout of whole channels of (N, C, ...)."""
    if input.dim() < 2:
        raise ShapeError(f"dropout2d expects (batch, channels, ...) but got shape {input._shape}.")
    return _drop(input, p, training, inplace, input.dim() - 2)
