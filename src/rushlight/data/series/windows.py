"""Sequences as spans of one array of readings, so that overlapping windows cost two numbers each."""

from __future__ import annotations

import numpy as np

from rushlight.data.errors import DataError

LONGEST_SEQUENCE = 500_000
MOST_CHANNELS = 10_000
LARGEST = 1e150  # the square of a larger reading might overflow


class SeriesError(DataError):
    """Series cannot be read as they stand. The message names the file, the place and the cause."""


def runs(*keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts and lengths of the runs of rows over which none of `keys` changes."""
    begins = np.zeros(len(keys[0]), bool)
    begins[:1] = True
    for key in keys:
        begins[1:] |= key[1:] != key[:-1]
    starts = np.flatnonzero(begins)
    return starts, np.diff(starts, append=len(begins))


def positions(lengths: np.ndarray) -> np.ndarray:
    """0, 1, … within each of consecutive runs of these `lengths`."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def window_starts(starts: np.ndarray, lengths: np.ndarray, window: int, stride: int) -> np.ndarray:
    """The first row of every whole window inside the given runs."""
    counts = np.maximum((lengths - window) // stride + 1, 0)
    return np.repeat(starts, counts) + positions(counts) * stride


def filled(batch: np.ndarray) -> np.ndarray:
    """(batch, time, channels) with each NaN replaced by the reading before it, or failing that the one after, or 0."""
    known = ~np.isnan(batch)
    if known.all():
        return batch
    steps = np.arange(batch.shape[1])[:, None]
    source = np.maximum(np.maximum.accumulate(np.where(known, steps, 0), 1), known.argmax(1)[:, None])
    return np.nan_to_num(np.take_along_axis(batch, source, 1))


def covered(size: int, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Whether each of `size` rows lies in one of the spans."""
    edges = np.bincount(starts, minlength=size + 1) - np.bincount(starts + lengths, minlength=size + 1)
    return np.cumsum(edges[:-1]) > 0


def count_within(flags: np.ndarray, starts: np.ndarray, lengths: np.ndarray | int) -> np.ndarray:
    """How many of each span's rows are flagged."""
    totals = np.concatenate([[0], np.cumsum(flags)])
    return totals[starts + lengths] - totals[starts]


def gathered(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray, steps: int) -> np.ndarray:
    """The spans as (spans, steps, channels). A shorter one repeats its last reading, never reading past its end."""
    return values.take(starts[:, None] + np.minimum(np.arange(steps), lengths[:, None] - 1), 0)
