"""Which columns of a log are its time, group, target and channels, and their values as arrays."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import numpy as np

from rushlight.data.series.clock import DAY
from rushlight.data.series.windows import LARGEST, MOST_CHANNELS, SeriesError
from rushlight.data.tables import Column, Table

_TIME_NAME = re.compile(
    r"(t|time|timestamp|time[ _]stamp|datetime|date|year|seconds?)([ _]?[(\[]?(s|ms|us|sec)[)\]]?)?", re.I
)
_CLOCK = re.compile(r"(\d{1,2}):([0-5]\d)(?::([0-6]\d(?:[.,]\d+)?))?(?: ?([ap])m)?", re.I)


@dataclass(frozen=True)
class Roles:
    """Columns by name or position. Once `channels` is known, all are names.

    Attributes:
        numeric: The target is a number, and the first channel. Otherwise it is a label.
        channels: The columns of readings. None takes every column of numbers that has no other role.
        group_optional: A file without the group's column is one series.
        time_of_day: A column that completes the dates in `time`.
        date_order, has_header: Those of the first file, which settle what a later one leaves open.
        known: While the channels are being worked out, the first file and the names of all its columns.
    """

    target: str | None = None
    group: str | None = None
    time: str | None = None
    ignore: tuple[str, ...] = ()
    numeric: bool = False
    channels: tuple[str, ...] | None = None
    group_optional: bool = False
    time_of_day: str | None = None
    date_order: str | None = None
    has_header: bool | None = None
    known: tuple[str, tuple[str, ...]] | None = None


@dataclass(frozen=True)
class Piece:
    """One file's rows as they stand. `groups` and `labels` are empty without such a column."""

    values: np.ndarray
    times: np.ndarray
    lines: np.ndarray
    groups: list[str]
    labels: list[str]


def piece_of(table: Table, roles: Roles, notes: list[str]) -> tuple[Roles, Piece]:
    if roles.channels is None:
        roles = _worked_out(table, roles, notes)
    assert roles.channels is not None
    if roles.known is not None:
        expected = {column.position for name in (*roles.known[1], *roles.ignore) if (column := table.find(name))}
        for column in table.columns:
            if column.position not in expected and column.kind == "number":
                raise SeriesError(
                    f"{table.path} has a column {column.name!r}, but {roles.known[0]} has none. "
                    f"Leave it out with --ignore {column.name!r}."
                )
    values = np.stack([_readings(_needed(table, name, roles)) for name in roles.channels], 1)
    groups: list[str] = []
    if roles.group is not None and (table.find(roles.group) or not roles.group_optional):
        groups = (column := _needed(table, roles.group, roles)).labels()
        if "" in groups:
            raise SeriesError(f"{column.place(groups.index(''))} is empty, so the row belongs to no group.")
    labels = [] if roles.target is None or roles.numeric else _needed(table, roles.target, roles).labels()
    return roles, Piece(values, _times(table, roles), table.lines, groups, labels)


def _needed(table: Table, name: str, roles: Roles) -> Column:
    if (column := table.find(name)) is not None:
        return column
    reason = "the training data had" if roles.known is None else f"{roles.known[0]} has"
    optional = roles.known is not None and name not in (roles.target, roles.group)
    remedy = f"Leave it out with --ignore {name!r}." if optional else f"Its columns are {', '.join(table.names[:20])}."
    raise SeriesError(f"{table.path} has no column {name!r}, which {reason}. {remedy}")


def _readings(column: Column) -> np.ndarray:
    values = column.numbers()
    if (huge := np.abs(values) > LARGEST).any():
        row = int(huge.argmax())
        raise SeriesError(f"{column.place(row)} holds {column.texts[row]}. Leave a cell empty for a missing reading.")
    return values


def _seconds(column: Column) -> np.ndarray:
    """Times of day as seconds from midnight."""
    seconds = np.full(len(column), np.nan)
    for row, word in enumerate(column.words()):
        if match := _CLOCK.fullmatch(word):
            hour = int(match[1]) % 12 + 12 * (match[4].lower() == "p") if match[4] else int(match[1])
            seconds[row] = hour * 3600 + int(match[2]) * 60 + float((match[3] or "0").replace(",", "."))
        elif word:
            raise SeriesError(f"{column.place(row)}: {word!r} is not a time of day, such as 13:45:00.")
    return seconds


def _times(table: Table, roles: Roles) -> np.ndarray:
    if roles.time is None:
        return np.zeros(len(table))
    column = _needed(table, roles.time, roles)
    if column.kind == "number":
        return _readings(column)
    if _is_clock(column):
        seconds = _seconds(column)
        known = ~np.isnan(seconds)
        seconds[known] += DAY * np.cumsum(np.diff(seconds[known], prepend=0) < -DAY / 2)  # past midnight
        return seconds
    dates = column.dates(roles.date_order)
    if roles.time_of_day is None:
        return dates
    return dates + np.round(_seconds(_needed(table, roles.time_of_day, roles)) * 1e6).astype("m8[us]")


def _time_column(table: Table, free: list[Column]) -> Column | None:
    found = [column for column in free if column.kind == "date"]
    found = found or [column for column in free if _TIME_NAME.fullmatch(column.name) and _is_time(column)]
    if len(found) > 1:
        names = " or ".join(repr(column.name) for column in found)
        raise SeriesError(f"{table.path}: the time could be {names}. Say which with --time.")
    return found[0] if found else None


def _is_time(column: Column) -> bool:
    """A column called T may as well be a temperature, which does not keep rising."""
    if len(column.name) > 1:
        return column.kind == "number" or _is_clock(column)
    return column.kind == "number" and (np.diff(column.numbers()) >= 0).mean() > 0.9


def _is_clock(column: Column) -> bool:
    return column.kind == "words" and _CLOCK.fullmatch(next(filter(None, column.words()))) is not None


def _unfit(column: Column) -> str | None:
    """Why a column is no channel."""
    if column.kind == "number":
        steps = np.diff(column.numbers())
        return "only counts the rows" if len(steps) >= 16 and (steps == 1).all() else None
    return {"date": "holds dates", "words": "holds words"}.get(column.kind)


def _worked_out(table: Table, roles: Roles, notes: list[str]) -> Roles:
    given = {role: table.column(name) for role in ("target", "group", "time") if (name := getattr(roles, role))}
    # A column to ignore may be one that only other files have.
    ignored = [table.column(name) if name.isdecimal() else table.find(name) for name in roles.ignore]
    taken = [column.position for column in (*given.values(), *ignored) if column is not None]
    if len(set(taken)) < len(taken):
        twice = table.column(max(taken, key=taken.count)).name
        raise SeriesError(f"Column {twice!r} is given more than once among --target, --group, --time and --ignore.")
    free = [column for column in table.columns if column.position not in taken]
    if "time" not in given:
        if (time := _time_column(table, free)) is not None:
            given["time"] = time
            free = [column for column in free if column is not time]
        notes.append(
            "No column holds times, so rows are taken in order." if time is None else f"The time is {time.name!r}."
        )
    dated = given["time"] if "time" in given and given["time"].kind == "date" else None
    # Reading them here refuses ambiguous dates, before their order is taken for granted in every file.
    dates = None if dated is None else dated.dates()
    clocks = [column for column in free if _is_clock(column)]
    if dated is not None and dates is not None and len(clocks) == 1 and not (dates > dates.astype("M8[D]")).any():
        notes.append(f"Column {clocks[0].name!r} gives the time of day for {dated.name!r}.")
        roles, free = replace(roles, time_of_day=clocks[0].name), [each for each in free if each is not clocks[0]]
    reasons = [_unfit(column) for column in free]
    notes += [f"Column {column.name!r} {why}, and is left out." for column, why in zip(free, reasons) if why]
    channels = [column for column, why in zip(free, reasons) if why is None]
    if roles.numeric:
        if "target" not in given and len(channels) != 1:
            raise SeriesError(
                f"Say which column to predict with --target. {table.path} has {', '.join(table.names[:20])}."
            )
        channels.insert(0, given["target"] if "target" in given else given.setdefault("target", channels.pop()))
    if not 1 <= len(channels) <= MOST_CHANNELS:
        raise SeriesError(
            f"{table.path} has {len(channels):,} columns of readings; from 1 to {MOST_CHANNELS:,} are needed."
        )
    return replace(
        roles,
        target=given["target"].name if "target" in given else None,
        group=given["group"].name if "group" in given else None,
        time=given["time"].name if "time" in given else None,
        channels=tuple(column.name for column in channels),
        date_order=None if dated is None else dated.date_order,
        has_header=table.has_header,
        known=(str(table.path), table.names),
    )
