"""What the times of a log say: its step, what counts as a gap, its season, and which times come next."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

DAY = 86_400.0
LEEWAY = 1.5  # an interval this many times the usual one has skipped a reading
_UNITS = ("day", DAY), ("hour", 3600.0), ("minute", 60.0), ("second", 1.0)


def intervals(times: np.ndarray) -> np.ndarray:
    """The differences of consecutive times: in seconds for dates, and in their own unit for numbers."""
    differences = np.diff(times)
    return differences / np.timedelta64(1, "s") if times.dtype.kind == "M" else differences


def quantile(values: np.ndarray, share: float) -> float:
    return float(np.quantile(values, share, method="lower"))


def spelt(times: np.ndarray) -> list[str]:
    """Dates in ISO form, to the coarsest unit that loses nothing; numbers without a needless point."""
    if times.dtype.kind != "M":
        return [f"{time:.15g}" for time in times.tolist()]
    coarse = next(cut for unit in ("D", "s", "ms", "us") if ((cut := times.astype(f"M8[{unit}]")) == times).all())
    return [text.replace("T", " ") for text in np.datetime_as_string(coarse).tolist()]


@dataclass(frozen=True)
class Clock:
    """How readings are spaced.

    Attributes:
        kind: "rows" without a time column, "numbers", "dates", "weekdays" (daily, but never at weekends) or "months".
        step: The median interval: in seconds for dates.
        longest: The longest interval that is no gap.
    """

    kind: str = "rows"
    step: float = 1.0
    longest: float = LEEWAY

    @staticmethod
    def of(times: np.ndarray, spacing: np.ndarray) -> Clock:
        """From sorted times, and the intervals between neighbours of one series."""
        kind = "dates" if times.dtype.kind == "M" else "numbers"
        if not len(spacing):
            return Clock(kind)
        step = quantile(spacing, 0.5)
        if kind == "dates" and step >= 28 * DAY and abs(step / DAY - 30.4 * round(step / DAY / 30.4)) < 3:
            days = times.astype("M8[D]")
            if np.ptp(days - days.astype("M8[M]")).astype(int) <= 3:
                kind = "months"
        elif kind == "dates" and step == DAY and len(times) >= 14 and np.is_busday(times.astype("M8[D]")).all():
            return Clock("weekdays", DAY, LEEWAY * 3 * DAY)  # a weekend with a holiday is no gap
        # Where more than a tenth of the intervals are long, that is the log's rhythm and no gap.
        return Clock(kind, step, LEEWAY * quantile(spacing, 0.9))

    @property
    def form(self) -> str:
        return "numbers" if self.kind in ("rows", "numbers") else "dates"

    @property
    def months(self) -> int:
        return round(self.step / DAY / 30.4)

    def season(self) -> int | None:
        """The steps in the calendar's next cycle: a day, a week or a year."""
        if self.kind == "weekdays":
            return 5
        if self.kind == "months":
            return 12 // self.months if self.months in (1, 2, 3, 4, 6) else None
        if self.kind != "dates":
            return None
        if self.step < DAY:
            return round(DAY / self.step) if abs(DAY / self.step - round(DAY / self.step)) < 0.01 else None
        return {DAY: 7, 7 * DAY: 52}.get(self.step)

    def after(self, last: np.ndarray, horizon: int) -> np.ndarray:
        """The next times (series, horizon) after the `last` of each series."""
        last, ahead = last[:, None], np.arange(1, horizon + 1)
        if self.form == "numbers":
            return last + ahead * self.step
        if self.kind == "dates":
            return last + ahead * np.timedelta64(round(self.step * 1e6), "us")
        day = last.astype("M8[D]")
        if self.kind == "weekdays":
            return np.busday_offset(day, ahead, roll="backward") + (last - day)
        month = day.astype("M8[M]")
        later = month + ahead * self.months
        ends, at_end = (later + 1).astype("M8[D]") - 1, (day + 1).astype("M8[M]") != month
        return np.where(at_end, ends, np.minimum(later.astype("M8[D]") + (day - month), ends)) + (last - day)

    def duration(self, amount: float) -> str:
        if self.form == "numbers":
            return f"{amount:.6g}"
        units = [("month", self.step / self.months)] if self.kind == "months" and amount == self.step else _UNITS
        name, size = next((unit for unit in units if amount >= unit[1]), _UNITS[-1])
        return f"{amount / size:.6g} {name}{'s' * (amount != size)}"
