"""What must be the same about two calls of a compiled function for one trace to serve both."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from enum import Enum
from types import ModuleType
from typing import Any
from weakref import ref

from rushlight.core import trees
from rushlight.core.tensor import Tensor
from rushlight.graph.affine import Strides, dense

MAX_DEPTH = 3  # of objects within objects
_VALUES = type(None), bool, int, float, str, Enum, ModuleType


class _Identity:
    """Stands for a tensor that requires grad. A gradient must reach that very tensor, so no other will do."""

    def __init__(self, tensor: Tensor) -> None:
        self.address, self.tensor = id(tensor), ref(tensor)

    def __hash__(self) -> int:
        return self.address

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.tensor() is self.tensor()


def unusual_strides(tensor: Tensor) -> Strides | None:
    """A tensor's strides unless it is row-major. They decide whether `reshape` and `contiguous` copy."""
    if tensor._view is None:
        return None
    strides = tensor._strides()
    return None if strides == dense(tensor._shape) else strides


def about(tensor: Tensor) -> Hashable:
    if tensor._view is None:
        return (tensor._shape, tensor.dtype, None) if tensor._edge is None else _Identity(tensor)
    return (tensor._shape, tensor.dtype, unusual_strides(tensor)) if tensor._tape() is None else _Identity(tensor)


def leaves(structure: trees.Structure) -> list[Any]:
    """Those that are not tensors."""
    if structure[0] is None:
        return [structure[1]]
    return [leaf for item in structure[2:] for leaf in leaves(item)]


def is_module(value: object) -> bool:
    return hasattr(type(value), "_watch")


def objects_in(structure: trees.Structure) -> list[Any]:
    """The leaves whose attributes may change. Modules, optimizers and generators declare their own state."""
    return [
        leaf
        for leaf in leaves(structure)
        if not (
            isinstance(leaf, _VALUES) or callable(leaf) or hasattr(leaf, "state_dict") or hasattr(leaf, "get_state")
        )
    ]


def contents(objects: list[Any], depth: int = MAX_DEPTH) -> Hashable | None:
    """The objects' attributes as one value, or None if they hold a tensor or anything that could change unseen."""
    if not objects:
        return ()
    if not depth or any(isinstance(each, Iterator) for each in objects):
        return None
    tensors: list[Tensor] = []
    try:
        structure = trees.flatten([object.__getstate__(each) for each in objects], tensors)
        hash(structure)
    except TypeError:
        return None
    inner = None if tensors else contents(objects_in(structure), depth - 1)
    return None if inner is None else (structure, inner)
