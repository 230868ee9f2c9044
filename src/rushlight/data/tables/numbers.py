"""Numbers as people write them: decimal commas, grouped thousands, accountants' brackets, a unit in every cell."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from rushlight.data.tables.spelling import is_gap

_LONGEST = 400  # the largest float, written out
_WRITTEN = re.compile(
    r"(?P<sign>[-+]?)(?:(?P<currency>[$€£¥₹]) ?(?P<inner_sign>-?))?"
    r"(?P<digits>[.,]?\d+(?:[.,]\d+|[ '’]\d{3})*\.?)(?P<exponent>[eE][-+]?\d+)?(?P<last_sign>-?)"
    r"(?: ?(?P<symbol>[%$€£¥₹]|°[CF]?)| (?P<word>[^\W\d_]{1,5}[23]?(?:/[^\W\d_]{1,3}[23]?)?))?"
)
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+)(?:[{mark}](\d*))?") for mark, other in (".,", ",.")
}


class Written(NamedTuple):
    """A number whose decimal mark is not yet known."""

    sign: str
    digits: str
    exponent: str
    unit: str

    def value(self, mark: str) -> float | None:
        parts = _DIGITS[mark].fullmatch(self.digits)
        if parts is None:
            return None
        whole = parts[1] if parts[1].isdigit() else re.sub(r"\D", "", parts[1])
        value = float(f"{self.sign}{whole}.{parts[2] or 0}{self.exponent}")
        return value if math.isfinite(value) else None


def written(text: str) -> Written | None:
    if len(text) > _LONGEST:
        return None
    text = (text if text.isascii() else unicodedata.normalize("NFKC", text).replace("−", "-")).strip()
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    parts = _WRITTEN.fullmatch(text)
    if parts is None or len(sign := parts["sign"] + (parts["inner_sign"] or "") + parts["last_sign"]) > 1:
        return None
    unit = (parts["currency"] or "") + (parts["symbol"] or parts["word"] or "")
    return Written(sign, parts["digits"], parts["exponent"] or "", unit)


def is_number(text: str) -> bool:
    """Whether `text` is a number under either decimal mark."""
    number = written(text)
    return number is not None and (number.value(".") is not None or number.value(",") is not None)


def _readings(texts: Iterable[str]) -> Iterator[tuple[int, float | None, float | None]]:
    """The row of each cell that the two decimal marks read differently, and what a point and a comma make of it."""
    for row, text in enumerate(texts):
        if ("." in text or "," in text) and (number := written(text)):
            by_point, by_comma = number.value("."), number.value(",")
            if by_point != by_comma:
                yield row, by_point, by_comma


def proven_mark(texts: Iterable[str]) -> str | None:
    """The decimal mark shown by cells such as 1,5 or 1,234.5, which can be read in only one way."""
    proofs = ("," if point is None else "." for _, point, comma in _readings(texts) if None in (point, comma))
    votes = Counter(islice(proofs, 100))
    return max(votes, key=votes.__getitem__, default=None)


def first_ambiguous(texts: Iterable[str]) -> int | None:
    """The row of the first cell such as 1,234, if no cell proves a decimal mark."""
    return next((row for row, _, _ in _readings(texts)), None)


def parse_numbers(texts: Sequence[str], mark: str) -> tuple[np.ndarray, np.ndarray, str]:
    """Each cell's value or NaN, the rows that hold neither a number nor a gap, and the unit written in the cells."""
    values = np.fromiter(map(_plain, texts if mark == "." else map(_swap_marks, texts)), np.float64, len(texts))
    rows = np.flatnonzero(~np.isfinite(values))
    values[rows] = np.nan
    others = {row: written(texts[row]) for row in rows.tolist() if not is_gap(texts[row])}
    units = Counter(number.unit for number in others.values() if number and number.unit)
    unit = max(units, key=units.__getitem__, default="")
    if units[unit] * 2 < len(others) + len(texts) - len(rows):
        unit = ""  # "3 k" among bare numbers is not 3
    strays = []
    for row, number in others.items():
        value = number.value(mark) if number and number.unit in ("", unit) else None
        if value is None:
            strays.append(row)
        else:
            values[row] = value
    return values, np.array(strays, np.int64), unit


def _swap_marks(text: str) -> str:
    return "" if "." in text else text.replace(",", ".")


def _plain(text: str) -> float:
    try:
        return math.nan if "_" in text else float(text)  # Python reads 1_2 as 12
    except ValueError:
        return math.nan
