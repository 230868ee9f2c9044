"""Norms, and systems of linear equations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rushlight.core import Tensor, eye, from_numpy, matmul
from rushlight.core.function import Function
from rushlight.core.functions.arguments import Dims, check_floating, check_same_type, integers, listed_axes, operation
from rushlight.core.functions.statistics import vector_norm
from rushlight.graph.dtypes import DType
from rushlight.graph.node import ShapeError, broadcast

__all__ = ["inv", "matmul", "matrix_norm", "norm", "solve", "vector_norm"]


@operation
def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The Frobenius norm, or the largest (for a negative order, smallest) sum down a column (1) or a row (inf)."""
    check_floating(A, "matrix_norm")
    if A.ndim < 2 or len(dim) != 2:
        raise RuntimeError(f"matrix_norm() needs two dimensions of a tensor, but got {dim} of shape {A._shape}.")
    axes = listed_axes(dim, A.ndim)
    if ord == "fro":
        return vector_norm(A, 2, axes, keepdim, dtype=dtype)
    if ord in ("nuc", 2, -2):
        raise NotImplementedError(f"The matrix norm of order {ord} needs singular values, which Rushlight lacks.")
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise RuntimeError(f"A matrix has no norm of order {ord!r}. The orders are 'fro', 1, -1, inf and -inf.")
    sums = vector_norm(A, 1, axes[abs(ord) != 1], True, dtype=dtype)
    return sums.amax(axes, keepdim) if ord > 0 else sums.amin(axes, keepdim)


@operation
def norm(
    A: Tensor, ord: float | str | None = None, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """A vector norm over one dimension or a matrix norm over two. By default, the Euclidean norm of all elements."""
    if ord is None:
        return vector_norm(A, 2, dim, keepdim, dtype=dtype)
    dims = tuple(range(A.ndim)) if dim is None else integers((dim,))
    if len(dims) == 1 and not isinstance(ord, str):
        return vector_norm(A, ord, dims, keepdim, dtype=dtype)
    return matrix_norm(A, ord, dims, keepdim, dtype=dtype)


class _Solve(Function):
    """NumPy's LAPACK, on values that are read at once."""

    @staticmethod
    def forward(ctx: Any, A: Tensor, B: Tensor) -> Tensor:
        try:
            solution = from_numpy(np.linalg.solve(A._array(), B._array()))
        except np.linalg.LinAlgError:
            raise RuntimeError(f"The matrix of shape {A._shape} is singular, so it has no inverse.") from None
        ctx.save_for_backward(A, solution)
        return solution

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        A, solution = ctx.saved_tensors
        adjoint = _Solve.apply(A.mT, grad)
        return -adjoint @ solution.mT, adjoint


@operation
def solve(A: Tensor, B: Tensor) -> Tensor:
    """X such that A @ X = B, for square A and vectors or matrices B."""
    check_floating(A, "solve")
    check_same_type(A, B, "solve")
    is_vector = B.ndim == 1 or B._shape == A._shape[:-1]
    columns = B.unsqueeze(-1) if is_vector else B
    if min(A.ndim, columns.ndim) < 2 or not A._shape[-2] == A._shape[-1] == columns._shape[-2]:
        raise ShapeError(f"A system needs square matrices with as many rows as B, but got {A._shape} and {B._shape}.")
    batch = broadcast(A._shape[:-2], columns._shape[:-2])
    solution = _Solve.apply(A.expand(*batch, -1, -1), columns.expand(*batch, -1, -1))
    return solution.squeeze(-1) if is_vector else solution


@operation
def inv(A: Tensor) -> Tensor:
    return solve(A, eye(A.size(-1), dtype=A.dtype).expand(*A._shape[:-2], -1, -1))
