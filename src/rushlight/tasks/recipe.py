"""How a model is trained: the settings that a run records, and the optimizer and schedule that they stand for."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from rushlight import nn
from rushlight.core import Tensor
from rushlight.nn import functional
from rushlight.optim import AdamW
from rushlight.optim.lr_scheduler import OneCycleLR
from rushlight.tasks.folder import TaskError


def option(name: str) -> str:
    """A setting as it is spelt on the command line."""
    return f"--{name.replace('_', '-')}"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of every task. A task's own, such as its augmentation, go in a subclass."""

    seed: int
    val_fraction: float
    epochs: int
    batch_size: int
    lr: float  # the peak of the schedule
    weight_decay: float
    label_smoothing: float

    def __post_init__(self) -> None:
        self._check("seed", int, 0, 2**63, "a whole number from 0 to 2^63 - 1")
        self._check("val_fraction", float, math.ulp(0), 1, "above 0 and below 1")
        self._check("epochs", int, 1, 10**9, "a whole number from 1 to 10^9 - 1")
        self._check("batch_size", int, 2, 10**9, "a whole number from 2 to 10^9 - 1")
        self._check("lr", float, math.ulp(0), math.inf, "a positive number")
        self._check("weight_decay", float, 0, math.inf, "zero or a positive number")
        self._check("label_smoothing", float, 0, 1, "at least 0 and below 1")

    def _check(self, name: str, kind: type, least: float, beyond: float, wanted: str) -> None:
        value: Any = getattr(self, name)
        is_number = isinstance(value, Integral if kind is int else Real) and not isinstance(value, bool)
        if not (is_number and least <= value < beyond):
            raise TaskError(f"{option(name)} must be {wanted}, not {value!r}.")
        object.__setattr__(self, name, kind(value))  # JSON does not take NumPy's numbers

    def optimizer(self, model: nn.Module) -> AdamW:
        """Biases and normalisation scales are not decayed."""
        weights = [parameter for parameter in model.parameters() if parameter.ndim > 1]
        others = [parameter for parameter in model.parameters() if parameter.ndim <= 1]
        groups = [{"params": weights, "weight_decay": self.weight_decay}, {"params": others, "weight_decay": 0.0}]
        return AdamW(groups, lr=self.lr)

    def scheduler(self, optimizer: AdamW, steps: int) -> OneCycleLR:
        # A shorter cycle would have no warm-up, and one of a single step would start at its final rate, near zero.
        return OneCycleLR(optimizer, self.lr, total_steps=max(steps, 5))


def check_unchanged(recorded: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """A resumed run follows its own settings, so an option may only repeat them."""
    for name, value in given.items():
        if value != recorded[name]:
            raise TaskError(
                f"The run was started with {option(name)} {recorded[name]}, so it cannot resume with {value}. "
                "Leave the option out, or start a new run."
            )


class SmoothedInTraining(nn.Module):
    """Cross-entropy whose targets are smoothed in training alone, so that validation losses compare across recipes."""

    def __init__(self, smoothing: float) -> None:
        super().__init__()
        self.smoothing = smoothing

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return functional.cross_entropy(logits, target, label_smoothing=self.smoothing if self.training else 0.0)
