"""Nested tuples, lists and dictionaries, split into their tensors and a hashable description of the rest."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from rushlight.core.tensor import Tensor

Structure = tuple[Any, ...]


def describe(tensor: Tensor) -> object:
    return tensor._shape, tensor.dtype


def flatten(tree: Any, tensors: list[Tensor], about: Callable[[Tensor], object] = describe) -> Structure:
    """Append the tree's tensors to `tensors`, and return its structure, with `about` of each tensor in its place."""
    if isinstance(tree, Tensor):
        tensors.append(tree)
        return Tensor, about(tree)
    kind = type(tree)
    if kind is list or kind is tuple:
        return kind, None, *[flatten(item, tensors, about) for item in tree]
    if isinstance(tree, tuple) and hasattr(kind, "_make"):  # its fields, even if it iterates over something else
        return kind, None, *[flatten(item, tensors, about) for item in tuple.__iter__(tree)]
    if kind is dict or kind is OrderedDict:
        return kind, tuple(tree), *[flatten(item, tensors, about) for item in tree.values()]
    return None, tree, repr(tree) if kind is float else kind  # 1, 1.0 and True are equal; so are 0.0 and -0.0


def flatten_call(
    args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[Tensor], about: Callable[[Tensor], object]
) -> Structure:
    """`flatten((args, kwargs), ...)`, with fewer calls."""
    positional: list[Any] = [tuple, None]
    for arg in args:
        positional.append(flatten(arg, tensors, about))
    return tuple, None, tuple(positional), flatten(kwargs, tensors, about) if kwargs else (dict, ())


def holds_only_tensors(structure: Structure) -> bool:
    """Whether every leaf is a tensor or None."""
    if structure[0] is None:
        return structure[1] is None
    return structure[0] is Tensor or all(map(holds_only_tensors, structure[2:]))


def unflatten(structure: Structure, tensors: Iterator[Tensor]) -> Any:
    kind = structure[0]
    if kind is Tensor:
        return next(tensors)
    if kind is None:
        return structure[1]
    items = [unflatten(item, tensors) for item in structure[2:]]
    if structure[1] is not None:
        return kind(zip(structure[1], items))
    return kind._make(items) if hasattr(kind, "_make") else kind(items)
