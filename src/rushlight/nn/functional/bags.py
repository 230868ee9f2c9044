"""Sums, means and maxima of bags of embeddings."""

from __future__ import annotations

from math import inf

import numpy as np

from rushlight.core import Tensor, arange, cat, from_numpy, where
from rushlight.core.functions.arguments import check_rank, check_same_type, expect_tensor
from rushlight.core.functions.spatial import pad
from rushlight.core.fused import fused
from rushlight.core.trace import is_tracing
from rushlight.graph.node import ShapeError
from rushlight.nn.functional.checks import as_indices, checked
from rushlight.nn.functional.embeddings import checked_padding_index, embedding

MODES = "sum", "mean", "max"


def check_mode(mode: str) -> None:
    if mode not in MODES:
        raise ValueError(f"The mode of an embedding bag must be one of {MODES}, not {mode!r}.")


def _rounded_up(indices: Tensor) -> Tensor:
    """Each batch has its own number of indices, and each number would need a plan. This leaves four to an octave."""
    count = len(indices)
    if is_tracing() or not count:
        return indices
    step = 2 ** max(count.bit_length() - 3, 0)
    return from_numpy(np.pad(indices._array(), (0, -count % step), "edge"))


@fused
def _bag_numbers(offsets: Tensor, count: Tensor, length: int) -> Tensor:
    """The bag of each of `length` places. Those from `count` on get a number that no bag has."""
    first = arange(len(offsets)) == 0
    in_order = where(first, offsets == 0, offsets >= offsets.roll(1)) & (offsets <= count)
    message = "Offsets must start at 0, never fall, and stay within the input, but got {}."
    starts = checked(offsets, in_order, RuntimeError, message)
    begun = starts.new_zeros(length + 1).index_add(0, starts, starts.new_ones(len(starts))).cumsum(0)[:length]
    return where(arange(length) < count, begun - 1, len(offsets))


def _largest(vectors: Tensor, numbers: Tensor, bags: int) -> Tensor:
    """Each round doubles how far back in its bag a place has looked, so the bag's last place ends with the answer."""
    shift = 1
    while shift < len(vectors):
        earlier, later = vectors[:-shift], vectors[shift:]
        wins = (numbers[:-shift] == numbers[shift:]).unsqueeze(1) & ((earlier >= later) | earlier.isnan())
        vectors, shift = cat([vectors[:shift], where(wins, earlier, later)]), 2 * shift
    last = numbers.new_zeros(bags + 2).scatter(0, numbers, arange(len(numbers)))
    return vectors[last[:bags]]


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """A vector for each bag: a row of a matrix of indices, or the part of a vector from one offset to the next.

    `padding_idx` is left out of its bag, and an empty bag gives zeros.
    """
    check_mode(mode)
    check_rank(weight, 2, "embedding_bag")
    if expect_tensor(input).dim() not in (1, 2) or (input.dim() == 1) == (offsets is None):
        raise ShapeError(
            f"embedding_bag expects a matrix of indices, or a vector with offsets, but got shape {input._shape} "
            f"{'without' if offsets is None else 'with'} offsets."
        )
    if offsets is None:
        indices, bags, numbers = input, len(input), None
    else:
        check_rank(offsets, 1, "embedding_bag")
        if not len(offsets):
            raise ShapeError("embedding_bag expects at least one offset.")
        indices, bags = _rounded_up(input), len(offsets) - bool(include_last_offset)
        offsets = as_indices(offsets, "Offsets")
        numbers = _bag_numbers(offsets, offsets.new_full((), len(input)), len(indices))
    vectors = embedding(indices, weight, None, max_norm, norm_type, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        if mode != "sum":
            raise NotImplementedError(f"per_sample_weights need mode='sum', not {mode!r}.")
        check_same_type(weight, per_sample_weights, "embedding_bag")
        if per_sample_weights._shape != input._shape:
            raise ShapeError(f"embedding_bag expects weights of shape {input._shape}, not {per_sample_weights._shape}.")
        vectors = vectors * pad(per_sample_weights, (0, indices.numel() - input.numel())).unsqueeze(-1)
    padding = checked_padding_index(padding_idx, len(weight))
    if numbers is None:
        return _of_rows(vectors, indices, padding, mode)
    return _of_runs(vectors, indices, numbers, bags, padding, mode)


@fused
def _of_rows(vectors: Tensor, indices: Tensor, padding: int | None, mode: str) -> Tensor:
    counted = (indices.new_ones(indices._shape).bool() if padding is None else indices != padding).unsqueeze(2)
    sizes = counted.sum(1)
    if mode == "max" and indices.shape[1]:
        return where(sizes > 0, where(counted, vectors, -inf).max(1).values, 0)
    totals = where(counted, vectors, 0).sum(1)
    return totals / sizes.clamp(min=1) if mode == "mean" else totals


@fused
def _of_runs(vectors: Tensor, indices: Tensor, numbers: Tensor, bags: int, padding: int | None, mode: str) -> Tensor:
    counted = numbers < bags if padding is None else (numbers < bags) & (indices != padding)
    slots = where(counted, numbers, bags)  # what does not count goes to a spare bag
    sizes = slots.new_zeros(bags + 1).index_add(0, slots, counted.long())[:bags].unsqueeze(1)
    if mode == "max" and len(indices):
        return where(sizes > 0, _largest(where(counted.unsqueeze(1), vectors, -inf), numbers, bags), 0)
    totals = vectors.new_zeros(bags + 1, vectors.shape[1]).index_add(0, slots, vectors)[:bags]
    return totals / sizes.clamp(min=1) if mode == "mean" else totals.clone()
