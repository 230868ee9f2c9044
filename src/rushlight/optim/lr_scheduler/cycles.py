"""Schedules that swing between a high and a low rate."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from rushlight.optim.lr_scheduler.base import LRScheduler, check_choice, check_count
from rushlight.optim.optimizer import Optimizer

PerGroup = float | Sequence[float]


def _fall(progress: float) -> float:
    """Half a cosine wave, from 1 at progress 0 to 0 at progress 1."""
    return (1 + math.cos(math.pi * progress)) / 2


def _mix(low: float, high: float, height: float) -> float:
    return low + (high - low) * height


class CosineAnnealingLR(LRScheduler):
    """Half a cosine wave from the base rate down to `eta_min` over `T_max` epochs. After that it rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        check_count("T_max", T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self._is_initial or self.last_epoch == 0:
            return self._rates()
        before, now = _fall((self.last_epoch - 1) / self.T_max), _fall(self.last_epoch / self.T_max)
        if before == 0:  # at the bottom, the current rate says nothing about the wave's height
            return [rate + (base - self.eta_min) * now for rate, base in zip(self._rates(), self.base_lrs)]
        return [_mix(self.eta_min, rate, now / before) for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [_mix(self.eta_min, base, _fall(self.last_epoch / self.T_max)) for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosine annealing that starts over after `T_0` epochs, with each period `T_mult` times the one before.

    `step(epoch)` takes fractions, as in `step(epoch + batch / batches)`.
    """

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        for name, value in ("T_0", T_0), ("T_mult", T_mult):
            if not isinstance(value, int) or value < 1:
                raise ValueError(f"{name} must be an integer of at least 1, not {value!r}.")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_i, self.T_cur = T_0, float(last_epoch)  # the length of this period, and the position in it
        super().__init__(optimizer, last_epoch)

    def _move(self, epoch: int | None) -> None:
        if epoch is None and not self._is_initial:
            self.T_cur += 1
            self.last_epoch += 1
        else:
            epoch = self.last_epoch + 1 if epoch is None else epoch
            self.T_i, self.T_cur, self.last_epoch = self.T_0, epoch, math.floor(epoch)
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_i, self.T_cur = self.T_i * self.T_mult, self.T_cur - self.T_i
        self._set_rates(self.get_lr())

    def get_lr(self) -> list[float]:
        return [_mix(self.eta_min, base, _fall(self.T_cur / self.T_i)) for base in self.base_lrs]


class _WithMomentum(LRScheduler):
    """Momentum, or Adam's β₁, falls while the rate rises."""

    def _prepare(self, last_epoch: int, cycle_momentum: bool, low: PerGroup, high: PerGroup) -> None:
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            if not {"momentum", "betas"} & self.optimizer.defaults.keys():
                raise ValueError(f"{type(self.optimizer).__name__} has no momentum. Pass cycle_momentum=False.")
            if last_epoch == -1:
                self._store("base_momentum", self._per_group("base_momentum", low))
                self._store("max_momentum", self._per_group("max_momentum", high))

    def _store(self, name: str, values: Iterable[float]) -> None:
        for group, value in zip(self.optimizer.param_groups, values):
            group[name] = value

    def _lower_momentum(self, share: float) -> None:
        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            momentum = _mix(group["max_momentum"], group["base_momentum"], share)
            if "betas" in self.optimizer.defaults:
                group["betas"] = momentum, *group["betas"][1:]
            else:
                group["momentum"] = momentum


class OneCycleLR(_WithMomentum):
    """Rise from max_lr / div_factor to `max_lr`, then fall to the first rate / final_div_factor. Step every batch.

    The rise takes the share `pct_start` of the steps. `three_phase` mirrors it before the last fall.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or both epochs and steps_per_epoch.")
            check_count("epochs", epochs)
            total_steps = epochs * steps_per_epoch
        check_count("The number of steps", total_steps)
        check_choice("anneal_strategy", anneal_strategy, ("cos", "linear"))
        if not 0 <= pct_start <= 1:
            raise ValueError(f"pct_start must lie between 0 and 1, not {pct_start}.")
        self.total_steps, self.pct_start = total_steps, pct_start
        self.anneal_strategy, self.three_phase = anneal_strategy, three_phase
        peaks = self._per_group("max_lr", max_lr)
        self._prepare(last_epoch, cycle_momentum, base_momentum, max_momentum)
        if last_epoch == -1:
            self._store("max_lr", peaks)
            self._store("initial_lr", [peak / div_factor for peak in peaks])
            self._store("min_lr", [peak / div_factor / final_div_factor for peak in peaks])
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, top = self.last_epoch, self.pct_start * self.total_steps - 1
        if step > self.total_steps:
            raise ValueError(f"Tried to step {step} times, but this OneCycleLR has total_steps={self.total_steps}.")
        # The corners of the curve: a step, the group's rate there, and how far momentum is lowered.
        corners = [(0.0, "initial_lr", 0), (top, "max_lr", 1), (self.total_steps - 1, "min_lr", 0)]
        if self.three_phase:
            corners.insert(2, (2 * top, "initial_lr", 0))
        while len(corners) > 2 and step > corners[1][0]:
            del corners[0]
        (start, first, lowered), (end, last, finally_lowered) = corners[:2]
        progress = (step - start) / (end - start) if end != start else 1.0
        share = 1 - _fall(progress) if self.anneal_strategy == "cos" else progress
        self._lower_momentum(_mix(lowered, finally_lowered, share))
        return [_mix(group[first], group[last], share) for group in self.optimizer.param_groups]


class CyclicLR(_WithMomentum):
    """Triangles between `base_lr` and `max_lr`. Step every batch.

    Their height stays ("triangular"), halves each cycle ("triangular2"), or shrinks by `gamma` each step
    ("exp_range"). `scale_fn` replaces that, as a function of the "cycle" or the "iterations" so far.
    """

    _code = ("_scale_fns",)

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        check_count("step_size_up", step_size_up)
        check_count("step_size_down", step_size_down or 0, 0)
        check_choice("mode", mode, ("triangular", "triangular2", "exp_range"))
        check_choice("scale_mode", scale_mode, ("cycle", "iterations"))
        self.step_size_up = step_size_up
        self.total_size = step_size_up + (step_size_up if step_size_down is None else step_size_down)
        self.mode, self.gamma, self.scale_mode = mode, gamma, scale_mode
        self._scale_fns = [] if scale_fn is None else [scale_fn]
        self.max_lrs, bases = self._per_group("max_lr", max_lr), self._per_group("base_lr", base_lr)
        self._prepare(last_epoch, cycle_momentum, base_momentum, max_momentum)
        if last_epoch == -1:
            self._store("initial_lr", bases)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, up = self.last_epoch, self.step_size_up
        cycles, position = divmod(step, self.total_size)
        height = position / up if position <= up else (self.total_size - position) / (self.total_size - up)
        if self._scale_fns:
            height *= self._scale_fns[0](cycles + 1 if self.scale_mode == "cycle" else step)
        elif self.mode != "triangular":
            height *= 0.5**cycles if self.mode == "triangular2" else self.gamma**step
        self._lower_momentum(height)
        return [_mix(base, peak, height) for base, peak in zip(self.base_lrs, self.max_lrs)]
