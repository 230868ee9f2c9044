import datetime

import duckdb
import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

from rushlight.data.tables import TableError, as_table, read_table

ROWS = [
    ("NA", 1.234, 7, datetime.datetime(2020, 2, 1, 6, 30), True),
    ("é", None, 8, datetime.datetime(2020, 2, 2), False),
]
NAMES = "word", "size", "count", "when", "ok"


def assert_holds_rows(table):
    assert table.names == NAMES and [column.kind for column in table.columns] == [
        "words",
        "number",
        "number",
        "date",
        "words",
    ]
    assert table.column("word").words() == ["NA", "é"] and table.column("ok").words() == ["true", "false"]
    assert table.column("count").labels() == ["7", "8"]
    assert_array_equal(table.column("size").numbers(), [1.234, np.nan])
    assert_array_equal(table.column("when").dates(), np.array([row[3] for row in ROWS], "datetime64[us]"))


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def save_parquet(path, query):
    duckdb.sql(query).write_parquet(str(path))
    return path


def test_workbook_with_a_title_and_a_cover_sheet(tmp_path):
    rows = [[], [None, "A title"], *([None, *row] for row in (NAMES, *ROWS))]
    path = save_workbook(tmp_path / "a.xlsx", Notes=[["Read me"]], Data=rows, More=[["x", "y"], [1, "#DIV/0!"]])
    table = read_table(path, decimal=",")
    assert_holds_rows(table)
    assert table.lines.tolist() == [4, 5] and "sheet 'Data'" in table.place(0) and "--sheet" in table.notes[0]
    assert read_table(path, sheet="more").names == read_table(path, sheet=3).names == ("x", "y")
    assert read_table(path, sheet="More").column("y").kind == "empty"
    with pytest.raises(TableError, match=r"no sheet 'Less'.*'Notes', 'Data', 'More'"):
        read_table(path, sheet="Less")


def test_parquet(tmp_path):
    values = "('NA', 1.234, 7, timestamp '2020-02-01 06:30:00', true), ('é', null, 8, timestamp '2020-02-02', false)"
    query = f'from (values {values}) as t(word, size, count, "when", ok)'
    assert_holds_rows(read_table(save_parquet(tmp_path / "a.parquet", query)))


def test_json_lines(read):
    table = read(
        '{"word": "NA", "size": 1.234, "count": 7, "when": "2020-02-01T06:30", "ok": true}\n\n'
        '{"ok": false, "word": "\\u00e9", "count": 8, "when": "2020-02-02"}\n',
        "a.jsonl",
    )
    assert_holds_rows(table)
    assert table.lines.tolist() == [1, 3]
    assert read('[{"a": {"b": 1}, "c": [1, 2]}]', "a.json").names == ("a.b", "c")


@pytest.mark.parametrize("option", [{"skip_lines": 1}, {"header": False}, {"separator": ";"}, {"sheet": "a"}])
def test_an_option_that_the_format_has_no_use_for(read, option):
    with pytest.raises(TableError, match=r"^--[a-z-]+ (has no use|is for workbooks)"):
        read('{"a": 1}\n', "a.jsonl", **option)


def test_python_data():
    assert_holds_rows(as_table([dict(zip(NAMES, row)) for row in ROWS]))
    assert_holds_rows(as_table(dict(zip(NAMES, zip(*ROWS)))))
    assert len(as_table({"word": "one", "size": np.float32(2)})) == 1
    with pytest.raises(TableError, match="differ in length"):
        as_table({"a": [1], "b": [1, 2]})


def test_brackets_in_a_name(read, tmp_path):
    read("x,y\n1,0\n", "run1.csv")
    assert read("x,y\n2,0\n", "run[1].csv").column("x").texts == ["2"]
    save_parquet(tmp_path / "run1.parquet", "select 1 as x")
    assert read_table(save_parquet(tmp_path / "run[1].parquet", "select 2 as x")).column("x").texts == ["2"]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.xlsx", b"PK\x03\x04broken", "as a workbook"),
        ("a.parquet", b"PAR1\x15broken", "as Parquet"),
        ("a.jsonl", b'{"a": 1}\n{"a": \n', "line 2 is not JSON"),
        ("a.jsonl", b'{"a": 1}\n3\n', "record 2"),
        ("a.jsonl", b"[" * 100_000, "nested too deeply"),
        ("a.csv", b"\x89PNG\r\n\x1a\n" + bytes(100), "does not seem to be text"),
    ],
    ids=range(6),
)
def test_damaged_files(read, name, content, said):
    with pytest.raises(TableError, match=f"{name}.*{said}"):
        read(content, name)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Le café de la gare était fermé, déjà très tôt"),
        ("cp1251", "Сегодня на улице очень хорошая погода"),
        ("gb18030", "今天的天气很好，我们一起去公园散步吧"),
    ],
)
def test_a_guessed_encoding_is_shown_with_a_sample(read, encoding, text):
    table = read(f"n;text\n1;{text}\n".encode(encoding))
    assert table.column("text").texts == [text]
    assert "guessed the encoding" in table.notes[0] and text[:10] in table.notes[0]
    assert read(f"n;text\n1;{text}\n".encode(encoding), encoding=encoding).notes == ()


def test_a_late_accent_is_still_utf8(read):
    table = read("n,text\n" + "1,plain text\n" * 20_000 + "2,Zürich\n")
    assert table.column("text").texts[-1] == "Zürich" and table.notes == ()


def test_a_wrong_encoding_is_named(read):
    with pytest.raises(TableError, match="line 2: the bytes e9 are not utf-8"):
        read("n,text\n1,é\n".encode("cp1252"), encoding="utf-8")
    with pytest.raises(TableError, match="cannot be read as undefined"):
        read("a,b\n1,2\n", encoding="undefined")
    with pytest.raises(TableError, match="no text encoding called 'klingon'"):
        read("a,b\n1,2\n", encoding="klingon")
