"""Checks of the arguments that many functions share."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

from rushlight.core.tensor import Tensor
from rushlight.graph.node import Shape, ShapeError, checked_shape

F = TypeVar("F", bound=Callable[..., Any])
Dims = int | Sequence[int] | None
NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}


def expect_tensor(value: object, role: str = "The input") -> Tensor:
    if not isinstance(value, Tensor):
        kind = type(value)
        name = f"{kind.__module__}.{kind.__name__}" if kind.__name__ == "Tensor" else kind.__name__
        raise TypeError(f"{role} must be a tensor, not {name}. Convert it with rushlight.as_tensor().")
    return value


def accepts_numpy_names(function: F) -> F:
    """Let `axis` stand for `dim`, and `keepdims` for `keepdim`."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **(kwargs and _renamed(kwargs)))

    return cast(F, call)


def operation(function: F) -> F:
    """Declare a function whose first argument is a tensor. It accepts NumPy's names too."""
    role = f"The input of {function.__name__}()"

    @wraps(function)
    def call(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(input, Tensor):
            expect_tensor(input, role)
        return function(input, *args, **_renamed(kwargs)) if kwargs else function(input, *args)

    return cast(F, call)


def _renamed(kwargs: dict[str, Any]) -> dict[str, Any]:
    renamed = {NUMPY_NAMES.get(name, name): value for name, value in kwargs.items()}
    if len(renamed) != len(kwargs):
        raise TypeError(f"One argument is given under two names among {', '.join(kwargs)}.")
    return renamed


def axis_of(dim: int, rank: int) -> int:
    """`dim`, counted from the front. A scalar counts as having one dimension."""
    axis, rank = operator.index(dim), rank or 1
    if not -rank <= axis < rank:
        raise IndexError(f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], but got {axis})")
    return axis % rank


def listed_axes(dims: int | Sequence[int], rank: int) -> tuple[int, ...]:
    """Distinct axes, in the order given."""
    axes = tuple([axis_of(dim, rank) for dim in dims]) if isinstance(dims, Sequence) else (axis_of(dims, rank),)
    if len(set(axes)) != len(axes):
        raise RuntimeError(f"A dimension appears more than once in {dims}.")
    return axes


def reduced_axes(dims: Dims, rank: int) -> tuple[int, ...]:
    """The sorted axes of a reduction. None and an empty sequence mean all."""
    axes = () if dims is None else listed_axes(dims, rank)
    return tuple(sorted(axes)) if axes and rank else tuple(range(rank))


def integers(values: Sequence[Any], named: Sequence[int] | None = None) -> tuple[int, ...]:
    """Integers that were given one by one, as one sequence, or as one sequence by name."""
    if named is not None:
        values = (*values, named)
    if len(values) == 1 and isinstance(values[0], tuple | list):
        values = values[0]
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"Expected integers, one by one or in one tuple, but got {tuple(values)}.") from None


def shape_of(sizes: Sequence[Any]) -> Shape:
    return checked_shape(integers(sizes))


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with any number of sizes in the place of one."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def check_broadcasts(shape: Shape, target: Shape, role: str = "A tensor") -> None:
    if len(shape) > len(target) or any(size not in (1, full) for size, full in zip(shape[::-1], target[::-1])):
        raise ShapeError(f"{role} of shape {shape} cannot be broadcast to shape {target}.")


def check_rank(tensor: Tensor, rank: int, name: str) -> None:
    if len(expect_tensor(tensor)._shape) != rank:
        raise ShapeError(f"{name}() expects {rank}-dimensional tensors but got shape {tensor._shape}.")


def check_floating(tensor: Tensor, name: str) -> None:
    if not tensor.dtype.is_floating_point:
        raise RuntimeError(f"{name}() needs a floating-point tensor, not {tensor.dtype}. Call .float() first.")


def check_same_type(a: Tensor, b: Tensor, name: str) -> None:
    if a.dtype is not expect_tensor(b, f"An operand of {name}()").dtype:
        raise RuntimeError(
            f"{name}() needs tensors of the same dtype but got {a.dtype} and {b.dtype}. Convert one with .to(dtype)."
        )
