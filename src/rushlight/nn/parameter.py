"""The tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Any, Self

from rushlight.core import Tensor, zeros


class _Member(Tensor):
    """A leaf that shares the values of the tensor it was made from."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        return object.__new__(cls)

    def __init__(self, data: Tensor | None) -> None:
        if data is not None and not isinstance(data, Tensor):
            raise TypeError(f"{type(self).__name__} takes a tensor, not {type(data).__name__}.")
        self._grad = None
        self._become(zeros(0) if data is None else data.detach(), None)


class Parameter(_Member):
    """A tensor that is trained."""

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        super().__init__(data)
        self.requires_grad = requires_grad

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(_Member):
    """A tensor that belongs to a module but is not trained. Only a persistent one is in the state dict."""

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        super().__init__(data)
        self.requires_grad = data is not None and data.requires_grad
        self.persistent = persistent
