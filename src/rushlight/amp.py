"""Mixed precision, switched off. Scripts that make it optional run; asking for it raises."""

from __future__ import annotations

from contextlib import ContextDecorator, nullcontext
from typing import Any

from rushlight.core import Tensor


def _refuse(enabled: bool) -> None:
    if enabled:
        raise NotImplementedError("Rushlight has no half precision, and so no mixed precision. Pass enabled=False.")


class autocast(nullcontext[None], ContextDecorator):
    def __init__(self, device_type: str, dtype: Any = None, enabled: bool = True) -> None:
        _refuse(enabled)
        super().__init__()


class GradScaler:
    """A scaler that leaves the loss and the gradients as they are."""

    def __init__(self, device: str = "cuda", *, enabled: bool = True) -> None:
        _refuse(enabled)

    def scale(self, outputs: Tensor) -> Tensor:
        return outputs

    def unscale_(self, optimizer: Any) -> None:
        """Nothing was scaled."""

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.step(*args, **kwargs)

    def update(self) -> None:
        """The scale stays 1."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """There is no state to restore."""
