"""Splitting CSV and its relatives into fields, keeping the line on which each row starts."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from pathlib import Path

from rushlight.data.tables.grid import Grid, Row, is_blank
from rushlight.data.tables.numbers import is_number
from rushlight.data.tables.options import TableError, TableOptions, check_size
from rushlight.data.tables.spelling import named_lines

# The comma is last, for it also fills every line of a file of decimal commas.
_SEPARATORS = "\t", ";", "|", ","
_NO_SEPARATOR = "\x1f"
_SAMPLE_LINES = 200
_LONGEST_QUOTED_CELL = 10_000_000


def split_text(path: Path, text: str, options: TableOptions) -> Grid:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_QUOTED_CELL))
    lines = io.StringIO(text.rstrip("\x1a"), newline="").readlines()
    start = options.skip_lines or 0
    separator = {"tab": "\t", "space": " "}.get(options.separator or "", options.separator)
    if start < len(lines) and (hint := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', lines[start], re.IGNORECASE)):
        separator, start = separator or hint[1], start + 1
    separator = separator or _separator(lines[start : start + _SAMPLE_LINES], path)
    if separator == " ":
        lines = [line.strip() + "\n" for line in lines]
    sample, _, _ = _split(lines[start : start + _SAMPLE_LINES], 0, separator)
    check_size(path, len(lines), _usual_width(sample)[0])

    rows, numbers, strays = _split(lines, start, separator)
    if strays and strays[-1] == len(lines) and lines[-1].count('"') % 2 and separator != "\t" and len(strays) == 1:
        raise TableError(f"{path}, line {len(lines)}: a quote is never closed. The file seems to be cut off.")
    if strays and separator == "\t":
        # Its writer did not quote, so the quotes that happen to pair up are text as well.
        literal = [tuple(line.rstrip("\r\n").split("\t")) for line in lines[start:]]
        if len({len(row) for row in literal if not is_blank(row)}) == 1:
            rows, numbers = literal, list(range(start + 1, len(lines) + 1))
    grid = Grid(str(path), rows, numbers, separator=separator)
    if strays:
        grid.note(f"read the stray quotes on {named_lines(strays)} as text.")
    if longer := [line for line, following in zip(numbers, [*numbers[1:], len(lines) + 1]) if following > line + 1]:
        grid.note(f"quoted text runs on over several lines from {named_lines(longer)}.")
    return grid


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of fields, and the share of the rows that have it."""
    widths = Counter(len(row) for row in rows if not is_blank(row))
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    return width, widths[width] / max(widths.total(), 1)


def _separator(lines: list[str], path: Path) -> str:
    """The separator that gives the most lines one number of fields."""
    lines = [line for line in lines if not line.startswith("#")] or lines
    named = {".csv": ",", ".tsv": "\t"}.get(path.suffix.lower())
    shares: dict[str, tuple[float, int]] = {}
    for separator in _SEPARATORS:
        rows, _, strays = _split(lines, 0, separator)
        width, share = _usual_width(rows)
        if width > 1 and share >= 0.5:
            shares[separator] = share, -len(strays) * (separator != "\t")
        elif separator == named and rows and len(rows[0]) > 1:
            shares[separator] = 0.0, 0  # still a table, whose ragged lines are then refused by number
    if shares:
        return max(shares, key=shares.__getitem__)
    rows = [tuple(line.split()) for line in lines]
    width, share = _usual_width(rows)
    numbers = sum(sum(map(is_number, row)) for row in rows[:20])
    return " " if width > 1 and share >= 0.75 and numbers >= len(rows[:20]) * width / 3 else _NO_SEPARATOR


def _split(lines: list[str], start: int, separator: str) -> tuple[list[Row], list[int], list[int]]:
    """The rows, the line on which each starts, and the lines whose quotes break the rules of CSV."""
    rows: list[Row] = []
    numbers, strays = [], []
    while start < len(lines):
        base, remaining = start, map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(remaining, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                end = base + reader.line_num
                if end > start + 1 and _are_rows(lines[start:end], separator, len(row)):
                    break
                rows.append(tuple(row))
                numbers.append(start + 1)
                start = end
        except csv.Error:
            pass
        if start < len(lines):
            fields, has_stray = _split_leniently(lines[start], separator)
            start += 1
            rows.append(fields)
            numbers.append(start)
            strays += [start] * has_stray
    return rows, numbers, strays


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether lines that seem to be one row are each a whole row, caught between two stray quotes."""
    lines = [line for line in lines if line.strip()]
    enough_to_tell = width > 1 and len(lines) > 1 and (separator == "\t" or len(lines) * (width - 1) >= 6)
    return enough_to_tell and all(len(_split_leniently(line, separator)[0]) == width for line in lines)


def _split_leniently(line: str, separator: str) -> tuple[Row, bool]:
    """One line's fields, of which only the properly quoted lose their quotes, and whether another starts with one."""
    mark = re.escape(separator)
    fields = re.findall(rf' *+(?:"((?:[^"]|"")*+)" *|([^{mark}]*)){mark}', line.rstrip("\r\n") + separator)
    return tuple(inner.replace('""', '"') or bare for inner, bare in fields), any(b[:1] == '"' for _, b in fields)
