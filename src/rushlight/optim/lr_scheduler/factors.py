"""Schedules that multiply the rate by a factor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rushlight.optim.lr_scheduler.base import LRScheduler, check_count
from rushlight.optim.optimizer import Optimizer

Factors = Callable[[int], float] | Sequence[Callable[[int], float]]


class _Scaling(LRScheduler):
    """Each step scales the current rate, so that other schedules and changes by hand carry through."""

    def _factor(self, epoch: int) -> float:
        """The rate at `epoch` as a multiple of the base rate."""
        raise NotImplementedError

    def _change(self, epoch: int) -> float:
        before = self._factor(epoch - 1)
        return self._factor(epoch) / before if before else 1.0

    def get_lr(self) -> list[float]:
        epoch = self.last_epoch
        change = self._factor(0) if epoch == 0 else 1.0 if self._is_initial else self._change(epoch)
        return [rate * change for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [base * self._factor(self.last_epoch) for base in self.base_lrs]


class StepLR(_Scaling):
    """Multiply by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        check_count("step_size", step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _change(self, epoch: int) -> float:
        return 1.0 if epoch % self.step_size else self.gamma


class MultiStepLR(_Scaling):
    """Multiply by `gamma` at each of the `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** sum(count for milestone, count in self.milestones.items() if milestone <= epoch)

    def _change(self, epoch: int) -> float:
        return self.gamma ** self.milestones[epoch]


class ExponentialLR(_Scaling):
    """Multiply by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch

    def _change(self, epoch: int) -> float:
        return self.gamma


def _check_starting_factor(name: str, value: float) -> None:
    if not 0 < value <= 1:
        raise ValueError(f"{name} must be above 0 and at most 1, not {value}. Later rates are multiples of the first.")


class ConstantLR(_Scaling):
    """Hold the rate at `factor` times its value for the first `total_iters` epochs."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        _check_starting_factor("factor", factor)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1.0


class LinearLR(_Scaling):
    """Move the factor on the rate from `start_factor` to `end_factor` over `total_iters` epochs: a warm-up."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        _check_starting_factor("start_factor", start_factor)
        if not 0 <= end_factor <= 1:
            raise ValueError(f"end_factor must lie between 0 and 1, not {end_factor}.")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        if epoch >= self.total_iters:
            return self.end_factor
        return self.start_factor + (self.end_factor - self.start_factor) * epoch / self.total_iters


class PolynomialLR(_Scaling):
    """Scale the rate by (1 − epoch / total_iters) ** power, down to 0."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        check_count("total_iters", total_iters)
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return max(0.0, 1 - epoch / self.total_iters) ** self.power


class _UserDefined(LRScheduler):
    _code = ("lr_lambdas",)

    def __init__(self, optimizer: Optimizer, lr_lambda: Factors, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        self.lr_lambdas: list[Any] = self._per_group("lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)


class LambdaLR(_UserDefined):
    """The base rate times `lr_lambda(epoch)`. A list gives each group its own function."""

    def get_lr(self) -> list[float]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas)]


class MultiplicativeLR(_UserDefined):
    """Multiply the current rate by `lr_lambda(epoch)`, from epoch 1 on."""

    def get_lr(self) -> list[float]:
        if self._is_initial or self.last_epoch == 0:
            return self._rates()
        return [rate * factor(self.last_epoch) for rate, factor in zip(self._rates(), self.lr_lambdas)]
