"""When two spellings mean the same, and how messages quote cells."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence

from rushlight.data import errors

# These stand for a gap among numbers and dates only. Among words they are words.
_GAPS = frozenset(
    ["", "-", "--", "–", "—", "?", ".", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "none", "\\n"]
) | {"missing", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
_PLAIN_PUNCTUATION = str.maketrans("‘’“”–—", "''\"\"--")
_TRAILING_ZEROS = re.compile(r"(-?\d+)(?:\.(\d*[1-9])?0*)")


def is_gap(text: str) -> bool:
    return text.strip().lower() in _GAPS


def tidy(text: str) -> str:
    """`text` without padding, and with accents composed: macOS stores them apart."""
    return unicodedata.normalize("NFC", text.strip().strip("\0"))


def plain(text: str) -> str:
    """`text` without what a word processor or a full-width keyboard does to it, such as curling its quotes."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_PLAIN_PUNCTUATION)


def label_key(text: str) -> str:
    """What spellings of one label share: "Yes", "yes." and "YES"; "1" and "1.0". A lone letter keeps its case."""
    text = " ".join(plain(tidy(text)).split())
    if number := _TRAILING_ZEROS.fullmatch(text):
        return f"{number[1]}.{number[2]}" if number[2] else number[1]
    return text if len(text) == 1 else text.removesuffix(".").casefold()


def name_key(name: str) -> str:
    """What spellings of one column's name share: "body_mass", "Body Mass" and "bodyMass"."""
    return re.sub(r"[\s_]+|(?<=[^\W\d])-(?=[^\W\d])", "", plain(name)).casefold()


def quoted(text: str, most: int = 60) -> str:
    return repr(text if len(text) <= most else text[: most - 1] + "…")


def listed(items: Iterable[object], most: int = 8) -> str:
    """The first few items, with texts in quotes."""
    return errors.listed((quoted(item) if isinstance(item, str) else item for item in items), most)


def named_lines(lines: Sequence[int]) -> str:
    return f"line{'s' * (len(lines) > 1)} {listed(lines, 5)}"
