"""Weight normalisation: a weight w = g · v / ‖v‖, whose length g and direction v are trained apart."""

from __future__ import annotations

from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from rushlight.core.functions.arguments import axis_of
from rushlight.core.fused import fused
from rushlight.core.tensor import Tensor
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter

M = TypeVar("M", bound=Module)


class _Split(NamedTuple):
    """A weight's name, the axis of its units, and the paths of the two parameters that replace it."""

    name: str
    axis: int | None
    length: str
    direction: str

    def weight(self, module: Module) -> Tensor:
        module._watch()
        return _scaled(attrgetter(self.direction)(module), attrgetter(self.length)(module), self.axis)


def _lengths(direction: Tensor, axis: int | None) -> Tensor:
    if axis is None:
        return direction.norm()
    others = [each for each in range(direction.dim()) if each != axis]
    return direction.square().sum(others, keepdim=True).sqrt() if others else direction.abs()


@fused
def _scaled(direction: Tensor, length: Tensor, axis: int | None) -> Tensor:
    return direction * (length / _lengths(direction, axis))


@cache
def _class_with(plain: type, splits: tuple[_Split, ...]) -> type:
    """A subclass in which each split weight is a property, and so is never out of date."""

    def reduce(module: Module, protocol: int) -> tuple[Any, ...]:
        return _blank, (plain, splits), vars(module)

    members: dict[str, Any] = {split.name: property(split.weight) for split in splits}
    members |= {"_plain_class": plain, "_splits": splits, "__reduce_ex__": reduce, "__module__": plain.__module__}
    return type(plain.__name__, (plain,), members) if splits else plain


def _blank(plain: type, splits: tuple[_Split, ...]) -> Module:
    return object.__new__(_class_with(plain, splits))


def _set_splits(module: Module, splits: tuple[_Split, ...]) -> None:
    module.__class__ = _class_with(getattr(module, "_plain_class", type(module)), splits)


def _splits(module: Module) -> tuple[_Split, ...]:
    return getattr(module, "_splits", ())


def split_weight(module: M, name: str, dim: int | None, length: str, direction: str) -> M:
    """Replace a parameter by its length and its direction, at the given paths."""
    if any(split.name == name for split in _splits(module)):
        raise RuntimeError(f"{type(module).__name__}'s {name!r} is normalised already.")
    weight = module.get_parameter(name)
    axis = None if dim is None or dim == -1 else axis_of(dim, weight.dim())  # -1 means the whole, as in PyTorch
    for path, value in (length, _lengths(weight.detach(), axis)), (direction, weight.detach().clone()):
        *parents, last = path.split(".")
        owner: Module = module
        for parent in parents:
            if parent not in owner._modules:
                owner.add_module(parent, Module())
            owner = owner.get_submodule(parent)
        owner.register_parameter(last, Parameter(value, weight.requires_grad))
    delattr(module, name)
    _set_splits(module, (*_splits(module), _Split(name, axis, length, direction)))
    return module


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Replace a weight by `<name>_g` and `<name>_v`, with a norm for each index of `dim`, or with None for all."""
    return split_weight(module, name, dim, f"{name}_g", f"{name}_v")


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Make a normalised weight an ordinary parameter again, with its current value."""
    split = next((each for each in _splits(module) if each.name == name), None)
    if split is None:
        raise ValueError(f"{type(module).__name__} has no normalised weight called {name!r}.")
    weight = Parameter(split.weight(module), attrgetter(split.direction)(module).requires_grad)
    for path in split.length, split.direction:
        parent, _, last = path.rpartition(".")
        delattr(module.get_submodule(parent), last)
    _set_splits(module, tuple(each for each in _splits(module) if each is not split))
    module.register_parameter(name, weight)
    return module
