"""Triangles and diagonals."""

from __future__ import annotations

import operator

from rushlight.core.functions.arguments import check_rank, operation
from rushlight.core.functions.comparison import masked_fill
from rushlight.core.functions.conversion import clone
from rushlight.core.functions.creation import positions
from rushlight.core.functions.shapes import diagonal, movedim
from rushlight.core.tensor import Tensor, record, wrap
from rushlight.graph.node import ShapeError
from rushlight.graph.views import OVERWRITE


def _offsets(input: Tensor) -> Tensor:
    """For each element of a matrix, how far it lies above the main diagonal."""
    if len(input._shape) < 2:
        raise ShapeError(f"A triangle needs a matrix or a batch of them, not shape {input._shape}.")
    return wrap(positions(input._shape[-1], 1, 2) - positions(input._shape[-2], 0, 2))


@operation
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeros above a diagonal."""
    return masked_fill(input, _offsets(input) > operator.index(diagonal), 0)


@operation
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeros below a diagonal."""
    return masked_fill(input, _offsets(input) < operator.index(diagonal), 0)


@operation
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices with the last dimension on a diagonal, and zeros elsewhere."""
    size = input.size(-1) + abs(offset)
    batch, count = input._shape[:-1], input.size(-1)
    start = 0 if not count else offset if offset >= 0 else -offset * size
    region = (*[(0, 1, each) for each in batch], (start, size + 1, count))
    flat = record(OVERWRITE, (input.new_zeros(*batch, size * size), input), region)
    return clone(movedim(flat.reshape(*batch, size, size), (-2, -1), (dim1, dim2)))


@operation
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A vector as the diagonal of a matrix, or the diagonal of a matrix as a vector."""
    if len(input._shape) == 1:
        return diag_embed(input, diagonal)
    check_rank(input, 2, "diag")
    return clone(input.diagonal(diagonal))


def trace(input: Tensor) -> Tensor:
    check_rank(input, 2, "trace")
    return diagonal(input).sum()
