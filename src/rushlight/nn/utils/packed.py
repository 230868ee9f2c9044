"""A batch of sequences of different lengths, held as padded rows so that its shape does not depend on the lengths."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from rushlight.core import Tensor, arange, as_tensor, cat, where
from rushlight.core.context import forbid_tracing
from rushlight.core.functions.arguments import expect_tensor
from rushlight.core.fused import fused
from rushlight.graph.dtypes import float32, float64, int64
from rushlight.graph.node import ShapeError
from rushlight.nn.functional.checks import as_indices, checked

Lengths = Tensor | Sequence[int]
_UNSORTED = "The lengths must be in descending order. Sort the batch, or pass enforce_sorted=False."


def _out_of_range(steps: int) -> str:
    return f"A length must lie between 1 and {steps}, the number of time steps, but got {{}}."


@fused
def _in_range(lengths: Tensor, steps: int) -> Tensor:
    lengths = as_indices(lengths, "lengths")
    return checked(lengths, (lengths > 0) & (lengths <= steps), ShapeError, _out_of_range(steps))


def valid_lengths(lengths: Lengths, batch: int, steps: int) -> Tensor:
    """The lengths as int64. A bad one in a list raises at once, and in a tensor by the next read."""
    vector = as_tensor(lengths)
    if vector._shape != (batch,):
        raise ShapeError(f"A batch of {batch} sequences needs {batch} lengths, but they have shape {vector._shape}.")
    if not isinstance(lengths, Tensor):
        for length in lengths:
            if not isinstance(length, Tensor) and not 0 < length <= steps:
                raise ShapeError(_out_of_range(steps).format(length))
    return _in_range(vector, steps)


def padded_with(value: float, x: Tensor, lengths: Tensor, time_dim: int) -> Tensor:
    """(time, batch, ...) or (batch, time, ...), with `value` past each sequence's end."""
    within = arange(x._shape[time_dim]).unsqueeze(1 - time_dim) < lengths.unsqueeze(time_dim)
    return where(within.reshape(*x._shape[:2], *[1] * (x.dim() - 2)), x, x.new_full((), value))


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    if permutation is None:
        return None
    return permutation.scatter(0, permutation, arange(len(permutation), dtype=permutation.dtype))


def reordered(x: Tensor, order: Tensor | None) -> Tensor:
    """`x` with its axis 1 in another order."""
    return x if order is None else x.index_select(1, order)


@fused
def _longest_first(lengths: Tensor) -> tuple[Tensor, Any, Tensor]:
    """The sorted lengths, the order, and its inverse. Comparing all pairs reads no value, unlike a sort."""
    rows, own = arange(len(lengths)), lengths.unsqueeze(1)
    ranks = ((lengths > own) | ((lengths == own) & (rows < rows.unsqueeze(1)))).sum(1)
    return lengths.scatter(0, ranks, lengths), invert_permutation(ranks), ranks


@fused
def _descending(lengths: Tensor) -> Tensor:
    return checked(lengths, cat([lengths[:1], lengths[:-1]]) >= lengths, RuntimeError, _UNSORTED)


class PackedSequence(tuple[Any, ...]):
    """Sequences for a recurrent layer, from `pack_padded_sequence` or `pack_sequence`.

    It holds `sorted_rows` (time, batch, ...), longest first and with any padding, and their `sorted_lengths`. PyTorch's
    `data` and `batch_sizes` have shapes that depend on the lengths, so asking for them reads those.
    """

    __slots__ = ()
    _fields = "data", "batch_sizes", "sorted_indices", "unsorted_indices"

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor | None = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> PackedSequence:
        if batch_sizes is None:
            return cls(*data) if isinstance(data, tuple | list) and len(data) > 1 else cls(data, as_tensor([]))
        forbid_tracing("Making a PackedSequence from batch_sizes")
        sizes = as_tensor(batch_sizes).tolist()
        steps = expect_tensor(data, "The data")._shape[:1]
        if not sizes or sizes != sorted(sizes, reverse=True) or sizes[-1] < 1 or (sum(sizes),) != steps:
            raise ShapeError(f"batch_sizes must descend and sum to the length of data {data._shape}, but are {sizes}.")
        within = arange(sizes[0]) < as_tensor(sizes).unsqueeze(1)
        rows = data.new_zeros(within.numel(), *data._shape[1:]).index_copy(0, _positions(within), data)
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return cls._make((rows.unflatten(0, within._shape), within.sum(0), sorted_indices, unsorted_indices))

    @classmethod
    def _make(cls, held: Iterable[Any]) -> PackedSequence:
        return tuple.__new__(cls, held)

    def _held(self) -> tuple[Any, ...]:
        return tuple(tuple.__iter__(self))

    sorted_rows: Tensor = property(lambda self: self._held()[0])  # type: ignore[assignment]
    sorted_lengths: Tensor = property(lambda self: self._held()[1])  # type: ignore[assignment]
    sorted_indices: Tensor | None = property(lambda self: self._held()[2])  # type: ignore[assignment]
    unsorted_indices: Tensor | None = property(lambda self: self._held()[3])  # type: ignore[assignment]

    def with_rows(self, rows: Tensor) -> PackedSequence:
        """The same sequences with other contents, such as `packed.with_rows(embed(packed.sorted_rows))`."""
        if rows._shape[:2] != self.sorted_rows._shape[:2]:
            raise ShapeError(f"Rows of shape {rows._shape} cannot replace those of shape {self.sorted_rows._shape}.")
        return self._make((rows, *self._held()[1:]))

    # ---- PyTorch's fields

    def _within(self) -> Tensor:
        forbid_tracing("Asking for the data or batch_sizes of a PackedSequence")
        return arange(int(self.sorted_lengths[0])).unsqueeze(1) < self.sorted_lengths

    @property
    def data(self) -> Tensor:
        """The first steps of all sequences, then the second steps of those that have one, and so on."""
        return self.sorted_rows.flatten(0, 1).index_select(0, _positions(self._within()))

    @property
    def batch_sizes(self) -> Tensor:
        """How many sequences reach each step."""
        return self._within().sum(1)

    def __getitem__(self, index: Any) -> Any:
        names = self._fields[index]
        return getattr(self, names) if isinstance(names, str) else tuple(getattr(self, name) for name in names)

    def _replace(self, **changes: Any) -> PackedSequence:
        return PackedSequence(**{**{name: getattr(self, name) for name in self._fields}, **changes})

    def __reduce__(self) -> tuple[Any, ...]:
        return self._make, (self._held(),)

    def __repr__(self) -> str:
        return f"PackedSequence({', '.join(f'{name}={getattr(self, name)!r}' for name in self._fields)})"

    # ---- types and devices

    is_cuda = False

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        return self.with_rows(self.sorted_rows.to(*args, **kwargs))

    def cpu(self) -> PackedSequence:
        return self

    def float(self) -> PackedSequence:
        return self.to(float32)

    def double(self) -> PackedSequence:
        return self.to(float64)

    def long(self) -> PackedSequence:
        return self.to(int64)


def _positions(within: Tensor) -> Tensor:
    return within.flatten().nonzero().flatten()


def pack_padded_sequence(
    input: Tensor, lengths: Lengths, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Mark where each sequence of (time, batch, ...) ends. With `enforce_sorted`, the longest must come first."""
    if expect_tensor(input).dim() < 2 or 0 in input._shape[:2]:
        raise ShapeError(f"Packing needs at least one sequence and one time step, but got shape {input._shape}.")
    rows = input.transpose(0, 1) if batch_first else input
    vector = valid_lengths(lengths, rows._shape[1], len(rows))
    if enforce_sorted:
        return PackedSequence._make((rows.clone(), _descending(vector), None, None))
    vector, order, ranks = _longest_first(vector)
    return PackedSequence._make((reordered(rows, order), vector, order, ranks))
