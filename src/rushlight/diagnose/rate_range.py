"""The learning-rate range test of Smith (2017): train while the rate grows, and watch the loss."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rushlight.data.arguments import positive_number
from rushlight.diagnose.measurement import Measurement, cell
from rushlight.diagnose.trial import trial
from rushlight.nn import Module
from rushlight.optim import Optimizer
from rushlight.train.metrics import Loss
from rushlight.train.sources import Data

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WINDOW = 5  # steps in the running median
DIVERGED = 3  # how far the loss may rise above its start, in units of that start or of its fall
MARGIN = 10  # the loss is lowest just before training breaks down, so a usable rate lies well below that


@dataclass(frozen=True)
class LearningRateRange(Measurement):
    rates: tuple[float, ...]  # of the parameter group with the highest
    losses: tuple[float, ...]  # before the step at each rate
    smoothed: tuple[float, ...]
    current: float
    best: float | None  # where the smoothed loss is lowest; None if it never fell by more than its noise
    suggested: float | None
    diverges_at: float | None

    title = "Learning-rate range test"

    def headline(self) -> str:
        end = "" if self.diverges_at is None else f" It diverges at {cell(self.diverges_at)}."
        if self.suggested is None:
            return f"The loss fell at no rate from {cell(self.rates[0])} to {cell(self.rates[-1])}.{end}"
        advice = f"Try {cell(self.suggested)}; the optimizer has {cell(self.current)}."
        return f"The loss is lowest at a rate of {cell(self.best)}.{end} {advice}"

    def draw(self, axes: Axes) -> None:
        axes.plot(self.rates, self.losses, ".", color="C0", alpha=0.4)
        axes.plot(self.rates, self.smoothed, color="C0", label="running median")
        for rate, label, color in ((self.suggested, "suggested", "C2"), (self.current, "current", "C1")):
            if rate:
                axes.axvline(rate, color=color, linestyle="--", label=label)
        axes.set(xlabel="learning rate", ylabel="loss", xscale="log")
        low, start = min(self.losses), self.smoothed[0]
        if math.isfinite(start) and (span := max(start - low, abs(start) / 10)):
            axes.set_ylim(low - span / 5, start + span)  # the diverging end would flatten the rest
        axes.legend()


def _running_median(losses: list[float]) -> np.ndarray:
    values = np.nan_to_num(losses, nan=np.inf, posinf=np.inf, neginf=np.inf)
    return np.array([np.median(values[max(at - WINDOW // 2, 0) : at + WINDOW // 2 + 1]) for at in range(len(values))])


def _has_diverged(losses: list[float]) -> bool:
    if not math.isfinite(losses[-1]):
        return True
    start = float(np.median(losses[:WINDOW]))
    return min(losses[-2:]) > start + DIVERGED * max(abs(start), start - min(losses))  # twice, so not one odd batch


def learning_rate_range(
    model: Module,
    loss: Loss,
    data: Data,
    optimizer: Optimizer | None = None,
    *,
    low: float = 1e-6,
    high: float = 10.0,
    steps: int = 60,
    batch_size: int | None = None,
) -> LearningRateRange:
    """Take one step at each of `steps` rates from `low` to `high`, or until the loss diverges, and undo them.

    Parameter groups keep the ratios between their rates.
    """
    if positive_number("low", low) >= positive_number("high", high):
        raise ValueError(f"low must be below high, but they are {low} and {high}.")
    if steps < 2 * WINDOW:
        raise ValueError(f"A range test needs at least {2 * WINDOW} steps, not {steps}.")
    rates = np.geomspace(low, high, steps).tolist()
    losses: list[float] = []
    with trial(model, loss, data, optimizer, steps, batch_size) as rehearsal:
        groups = rehearsal.optimizer.param_groups
        own = [float(group["lr"]) for group in groups]
        current = max(own)
        for rate, batch in zip(rates, rehearsal.batches):
            for group, given in zip(groups, own):
                group["lr"] = rate * (given / current if current else 1)  # a warm-up may start at 0
            losses.append(rehearsal.step(batch)[0])
            if diverged := _has_diverged(losses):
                break
    smoothed = _running_median(losses)
    lowest, first = int(smoothed.argmin()), losses[: 2 * WINDOW]
    with np.errstate(invalid="ignore"):
        noise = np.median(np.abs(np.diff(first))) if len(first) > 1 else 0
        fell = np.median(first[:WINDOW]) - smoothed[lowest] > 2 * noise
    best = rates[lowest] if fell else None
    return LearningRateRange(
        rates=tuple(rates[: len(losses)]),
        losses=tuple(losses),
        smoothed=tuple(smoothed.tolist()),
        current=current,
        best=best,
        suggested=best and best / MARGIN,
        diverges_at=rates[max(len(losses) - 3, 0)] if diverged else None,  # the step before the two high losses
    )
