"""Dates and times in their usual spellings. One order of day, month and year holds for a whole column."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone
from typing import NamedTuple

import numpy as np

from rushlight.data.tables.spelling import is_gap

ORDERS = "dmy", "mdy", "ymd"
_NOT_A_TIME = np.iinfo(np.int64).min
_EPOCH, _UTC_EPOCH, _MICROSECOND = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, len(name))}

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]|$)|\d{8}(?:T|$)")
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_CLOCK = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>Z|UTC|GMT)?(?P<offset>[-+]\d\d(?::?\d\d)?)?)?"
)
_DAY, _NAME, _YEAR = r"(?P<d>\d\d?)(?:st|nd|rd|th)?", r"(?P<m>[a-z]{3,9})\.?", r"(?P<y>\d{4}|\d\d)"
_SPELLINGS = [
    re.compile(_WEEKDAY + date + _CLOCK, re.IGNORECASE)
    for date in (
        r"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<middle>\d\d?)(?P=mark) ?(?P<last>\d{4}|\d\d)",
        r"(?P<y>\d{4})(?P<mark>[-/.])(?P<m>\d\d?)(?P=mark)(?P<d>\d\d?)",
        r"(?P<y>\d{4})年(?P<m>\d\d?)月(?:(?P<d>\d\d?)日)?",
        rf"{_DAY}\.?[- /]{_NAME},?[- /]{_YEAR}",
        rf"{_NAME}[- /]{_DAY},?[- /]{_YEAR}",
        rf"(?P<y>\d{{4}})[- /]{_NAME}(?:[- /]{_DAY})?",
        rf"{_NAME}[- /](?P<y>\d{{4}})",
        r"(?P<y>[12]\d{3})[-/](?P<m>\d\d)",
        r"(?P<m>\d\d?)/(?P<y>[12]\d{3})",
    )
]


class Dates(NamedTuple):
    """A column read in one order of day, month and year."""

    order: str
    values: np.ndarray
    strays: np.ndarray
    """The rows that hold neither a date nor a gap."""
    zoned: np.ndarray
    """Whether each cell gave its offset from UTC."""


def is_date(text: str) -> bool:
    return any(_moment(text, order) for order in ORDERS)


def parse_dates(texts: Sequence[str], order: str | None) -> list[Dates]:
    """The readings that fit the most cells. There are several only if they disagree."""
    if order is None:
        numeric = next(filter(None, (_SPELLINGS[0].fullmatch(text.strip()) for text in texts)), None)
        orders = ORDERS[2:] if numeric is None else ORDERS[:2] if len(numeric["last"]) == 4 else ORDERS
    else:
        numeric, orders = None, (order,)
    readings = [_read(texts, order) for order in orders]
    fewest = min(len(reading.strays) for reading in readings)
    first, *others = (reading for reading in readings if len(reading.strays) == fewest)
    if numeric and numeric["mark"] == "." and first.order == "dmy":
        return [first]  # no country puts the month first between dots
    return [first, *(other for other in others if not np.array_equal(other.values, first.values, equal_nan=True))]


def from_serials(numbers: np.ndarray) -> Dates | None:
    """The dates that a spreadsheet shows as these numbers once they lose their format, if all lie in 1954 to 2064."""
    known = numbers[~np.isnan(numbers)]
    if not len(known) or known.min() < 20_000 or known.max() > 60_000:
        return None
    values = np.datetime64("1899-12-30", "us") + (numbers * 86_400).round().astype("timedelta64[s]")
    return Dates("ymd", values, np.zeros(0, np.int64), np.zeros(len(numbers), bool))


def _read(texts: Sequence[str], order: str) -> Dates:
    ticks, zoned, strays = [], [], []
    for row, text in enumerate(texts):
        moment = _moment(text, order)
        if moment is None and not is_gap(text):
            strays.append(row)
        zoned.append(moment is not None and moment.tzinfo is not None)
        ticks.append((moment - (_UTC_EPOCH if zoned[-1] else _EPOCH)) // _MICROSECOND if moment else _NOT_A_TIME)
    return Dates(order, np.array(ticks, np.int64).view("datetime64[us]"), np.array(strays, np.int64), np.array(zoned))


def _moment(text: str, order: str) -> datetime | None:
    text = text.strip()
    if _ISO.match(text):
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass  # such as a clock with PM, which the spellings below know
    text = " ".join(text.split())
    found = next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)
    try:
        return _assembled(found.groupdict(), order) if found else None
    except (ValueError, KeyError):  # no such day, or no such month
        return None


def _assembled(parts: dict[str, str], order: str) -> datetime:
    if "first" in parts:
        parts.update(zip(order, (parts["first"], parts["middle"], parts["last"])))
    year, hour, zone = int(parts["y"]), int(parts["hour"] or 0), None
    if len(parts["y"]) == 1 or (parts["half"] and hour > 12):
        raise ValueError(parts)
    if len(parts["y"]) == 2:
        year += 1900 if year >= 69 else 2000
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].lower() == "pm")
    if parts["zone"] or parts["offset"]:
        offset = (parts["offset"] or "+00").replace(":", "")
        zone = timezone(timedelta(hours=int(offset[:3]), minutes=int(offset[0] + (offset[3:] or "0"))))
    month = int(parts["m"]) if parts["m"].isdigit() else _MONTHS[parts["m"].lower()]
    clock = hour, int(parts["minute"] or 0), int(parts["second"] or 0), int((parts["fraction"] or "").ljust(6, "0")[:6])
    return datetime(year, month, int(parts.get("d") or 1), *clock, zone)
