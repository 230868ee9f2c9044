"""The rows of text that every format is brought to before its header is looked for."""

from __future__ import annotations

from dataclasses import dataclass, field

from rushlight.data.tables.spelling import named_lines

Row = tuple[str, ...]


@dataclass
class Grid:
    name: str
    """The file, and the sheet if it has several."""
    rows: list[Row]
    lines: list[int]
    names: Row | None = None
    """The columns' names, in a format that keeps them apart from the rows."""
    separator: str | None = None
    float_columns: set[int] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    skipped: list[int] = field(default_factory=list)
    """The lines with several fields that were taken out."""

    def note(self, text: str) -> None:
        self.notes.append(f"{self.name}: {text}")

    def skip(self, rows: list[int], what: str) -> None:
        """Take rows out, and say so. No row leaves a grid in any other way, but for the header and blank edges."""
        if rows:
            self.note(f"skipped {named_lines([self.lines[row] for row in rows])}: {what}.")
            self.skipped += [self.lines[row] for row in rows if len(self.rows[row]) > 1]
            gone = set(rows)
            self.rows = [cells for row, cells in enumerate(self.rows) if row not in gone]
            self.lines = [line for row, line in enumerate(self.lines) if row not in gone]

    def keep(self, rows: slice) -> None:
        self.rows, self.lines = self.rows[rows], self.lines[rows]


def is_blank(row: Row) -> bool:
    return not any(map(str.strip, row))


def filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)
