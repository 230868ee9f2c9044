"""From a list of examples to a batch of tensors."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rushlight.core import from_numpy, stack
from rushlight.core.tensor import Tensor
from rushlight.core.trace import is_tracing
from rushlight.data.arguments import as_array


def container_like(example: Any, fields: Iterable[Any]) -> Any:
    """A container of the example's kind. A plain tuple becomes a list, as in PyTorch."""
    if isinstance(example, Mapping):
        merged = dict(zip(example, fields))
        try:
            return type(example)(merged)  # type: ignore[call-arg]
        except TypeError:  # such as a defaultdict, whose first argument is something else
            return merged
    return example._make(fields) if hasattr(example, "_make") else list(fields)


def _from_numpy(array: np.ndarray) -> Tensor:
    if array.dtype.kind not in "biuf":
        raise TypeError(f"A batch cannot hold an array of {array.dtype}. Convert it to numbers, or pass a collate_fn.")
    return from_numpy(array)


def _stacked(batch: Sequence[Any]) -> Tensor:
    shapes = {tuple(np.shape(item) if not isinstance(item, Tensor) else item._shape) for item in batch}
    if len(shapes) > 1:
        first, second = sorted(shapes)[:2]
        raise RuntimeError(
            f"The examples of a batch must have equal shapes, but two have {first} and {second}. "
            "Resize them, or pass a collate_fn that pads them."
        )
    if all(isinstance(item, Tensor) for item in batch) and (
        is_tracing() or any(item.requires_grad or item.dtype is not batch[0].dtype for item in batch)
    ):
        return stack(list(batch))
    return _from_numpy(np.stack([as_array(item) for item in batch]))  # a copy needs no kernel for each batch size


def default_collate(batch: Sequence[Any]) -> Any:
    """Join examples along a new first axis, field by field. Strings stay as they are."""
    if not len(batch):
        raise ValueError("There are no examples to collate.")
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Tensor | np.ndarray):
        return _stacked(batch)
    if isinstance(first, int | float | np.generic):
        return _from_numpy(np.array(batch))
    if not isinstance(first, Mapping | Sequence):
        raise TypeError(
            "A batch must be made of tensors, arrays, numbers, strings, dictionaries and sequences, "
            f"not {type(first).__name__}. Convert it in the data set, or pass a collate_fn."
        )
    if isinstance(first, Mapping):
        for example in batch:
            if example.keys() != first.keys():
                raise RuntimeError(f"Two examples of a batch have different keys: {[*first]} and {[*example]}.")
        return container_like(first, [default_collate([example[key] for example in batch]) for key in first])
    if len(lengths := set(map(len, batch))) > 1:
        raise RuntimeError(
            f"The examples of a batch must have equal lengths, but they have {sorted(lengths)}. "
            "Pass a collate_fn that pads them."
        )
    return container_like(first, [default_collate(field) for field in zip(*batch)])


def default_convert(example: Any) -> Any:
    """The example with its NumPy numbers as tensors."""
    if isinstance(example, np.ndarray | np.generic):
        return from_numpy(np.asarray(example)) if example.dtype.kind in "biuf" else example
    if isinstance(example, Mapping):
        return container_like(example, map(default_convert, example.values()))
    return container_like(example, map(default_convert, example)) if isinstance(example, tuple | list) else example
