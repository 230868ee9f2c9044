"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight.core import Tensor, matmul
from rushlight.core.functions.arguments import Dims, check_floating, integers, listed_axes, operation
from rushlight.core.functions.statistics import vector_norm
from rushlight.graph.dtypes import DType

__all__ = ["matmul", "matrix_norm", "norm", "vector_norm"]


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
