"""Formats whose cells have types of their own: workbooks, Parquet, JSON and Python's. Each becomes its spelling."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from rushlight.data.tables.grid import Grid
from rushlight.data.tables.options import TableError, TableOptions, check_size
from rushlight.data.tables.spelling import listed


def _spelt(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=float)
    is_missing = value is None or (isinstance(value, float) and math.isnan(value))
    return "" if is_missing else str(value)


def _grid(name: str, values: Sequence[Sequence[Any]], lines: list[int], names: tuple[str, ...] | None) -> Grid:
    floats = {index for row in values for index, value in enumerate(row) if isinstance(value, float | Decimal)}
    return Grid(name, [tuple(map(_spelt, row)) for row in values], lines, names, float_columns=floats)


def read_workbook(path: Path, options: TableOptions) -> Grid:
    from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if options.sheet is None:
            names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        else:
            names = [_named_sheet(path, [sheet.name for sheet in sheets], options.sheet)]
        loaded = [sheet for name in names if (sheet := book.get_sheet_by_name(name, load_merged_cells=False)).height]
    except CalamineError as error:
        raise TableError(f"{path} cannot be read as a workbook: {error}") from None
    if not loaded:
        raise TableError(f"{path} has no cells in {listed(names) or 'any visible sheet'}.")
    # A sheet of one column or one row, before a real table, is a cover note.
    sheet = next((sheet for sheet in loaded if sheet.width > 1 and sheet.height > 1), loaded[0])
    check_size(path, sheet.height, sheet.width)

    def plain(value: Any) -> Any:
        if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
            return int(value)  # a workbook has no integers of its own
        return value.value if isinstance(value, CellError) else value

    first = (sheet.start or (0, 0))[0]
    skipped = max((options.skip_lines or 0) - first, 0)
    values = [list(map(plain, row)) for row in sheet.to_python(preserve_errors=True)[skipped:]]
    name = f"{path}, sheet {sheet.name!r}" if len(sheets) > 1 else str(path)
    grid = _grid(name, values, list(range(first + skipped + 1, first + sheet.height + 1)), None)
    if len(loaded) > 1:
        grid.note(f"one of the sheets {listed(each.name for each in loaded)}. Choose another with --sheet.")
    return grid


def _named_sheet(path: Path, names: list[str], wanted: str | int) -> str:
    for name in names:
        if name.strip().casefold() == str(wanted).strip().casefold():
            return name
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise TableError(f"{path} has no sheet {wanted!r}. It has {listed(names, 30)}.")


def read_parquet(path: Path) -> Grid:
    import duckdb

    pattern = re.sub(r"[\[*?]", r"[\g<0>]", str(path.absolute()))  # DuckDB would take run[1] to mean run1
    offline: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    try:
        with duckdb.connect(config=offline) as connection:
            records = connection.read_parquet(pattern, hive_partitioning=False)
            names, types = tuple(records.columns), [str(each) for each in records.types]
            check_size(path, len(records), len(names))
            rows = records.project("coalesce(cast(columns(*) as varchar), '')").fetchall()
    except duckdb.Error as error:
        raise TableError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from None
    floats = {index for index, name in enumerate(types) if name.startswith(("DOUBLE", "FLOAT", "DECIMAL"))}
    return Grid(str(path), rows, list(range(1, len(rows) + 1)), names, float_columns=floats)


def read_json(path: Path, text: str) -> Grid:
    """One object on each line, or one array of objects. A nested object gives columns named "outer.inner"."""
    if text.lstrip().startswith("["):
        numbered = list(enumerate(_decoded(path, text, 1), 1))
    else:
        lines = enumerate(re.split(r"\r\n?|\n", text), 1)
        numbered = [(number, _decoded(path, line, number)) for number, line in lines if line.strip()]
    return _from_records(str(path), numbered)


def from_python(data: Any) -> Grid:
    if hasattr(data, "columns") or isinstance(data, Mapping):
        columns = {str(name): data[name] for name in getattr(data, "columns", data)}
        if all(isinstance(cells, str) or not hasattr(cells, "__len__") for cells in columns.values()):
            return _from_records("The input", [(1, columns)])
        if len({len(cells) if hasattr(cells, "__len__") else 1 for cells in columns.values()}) > 1:
            raise TableError(f"The columns {listed(columns)} differ in length.")
        data = [dict(zip(columns, cells)) for cells in zip(*columns.values())]
    if not isinstance(data, list | tuple):
        raise TableError(f"A table is a path, a dict of columns or a list of dicts, not {type(data).__name__}.")
    return _from_records("The input", list(enumerate(data, 1)))


def _from_records(name: str, numbered: list[tuple[int, Any]]) -> Grid:
    for number, record in numbered:
        if not isinstance(record, dict):
            raise TableError(f'{name}, record {number}: each record must name its values, as in {{"size": 3}}.')
    records = [dict(_flattened(record, "")) for _, record in numbered]
    names = tuple(dict.fromkeys(key for record in records for key in record))
    check_size(name, len(records), len(names))
    return _grid(name, [list(map(record.get, names)) for record in records], [n for n, _ in numbered], names)


def _decoded(path: Path, text: str, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise TableError(f"{path}, line {line + error.lineno - 1} is not JSON: {error.msg}.") from None
    except (RecursionError, ValueError):
        raise TableError(f"{path}, line {line} is nested too deeply, or holds too long a number.") from None


def _flattened(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
