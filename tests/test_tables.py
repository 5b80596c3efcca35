import tracemalloc

import openpyxl
import pytest

from tests.making import read_rows
from wsimil import InputError
from wsimil.base import limits
from wsimil.tables import read_table, write_csv

IDS = ["007", "07", "7", "1e5", "NA"]
CLEAN = "slide_id,label\n" + "".join(f"{slide_id},é\n" for slide_id in IDS)
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "title": "Our cohort, 2024\n\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n,\n\n"),
    "spaces and case": CLEAN.replace(",", " , ").replace("slide_id", "Slide ID"),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
}


def cells(path):
    table = read_table(path, ["slide_id", "label"])
    return [list(table.cells(table.column("", name)).values()) for name in ("slide_id", "label")]


@pytest.mark.parametrize("how", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, how):
    (tmp_path / "t.csv").write_bytes(SAVED[how].encode())
    assert cells(tmp_path / "t.csv") == [IDS, ["é"] * 5]


def test_excel_cells_read_as_they_are_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("labels")
    for row in (["Title"], [], ["slide_id", "label"], [7, 1.0], [7, "x"], ["1e5", None]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    assert cells(tmp_path / "t.xlsx") == [["007", "7", "1e5"], ["1", "x", ""]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"", "no rows"),
        (b"slide_id,label\na,b,c\n", "row 2 has more cells"),
        (b'slide_id,label\na,"b\nc,d\n', "cannot be read as a table"),
    ],
)
def test_a_table_that_cannot_be_read_is_named_with_the_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=f"t.csv.*{cause}"):
        cells(tmp_path / "t.csv")


def test_a_table_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(limits.TABLE_BYTES + 1)
    with pytest.raises(InputError, match="over 200 MB"):
        cells(tmp_path / "t.csv")


def test_text_never_becomes_a_formula(tmp_path):
    texts = ["=1+1", "@x", "-a", " +b", "-1", "+", "plain"]
    write_csv(tmp_path / "t.csv", ["=c"], [{"=c": text} for text in texts])
    written = [row["'=c"] for row in read_rows(tmp_path / "t.csv")]
    assert written == ["'=1+1", "'@x", "'-a", "' +b", "-1", "+", "plain"]


@pytest.mark.parametrize("name", ["c{}", "label"])
def test_a_wide_header_over_short_rows_takes_little_memory(tmp_path, name):
    header = ",".join(["slide_id", *(name.format(n) for n in range(16_382)), "label"])
    (tmp_path / "t.csv").write_text(header + "\na" * 2000)
    tracemalloc.start()
    try:
        assert cells(tmp_path / "t.csv") == [["a"] * 2000, [""] * 2000]
        assert tracemalloc.get_traced_memory()[1] < 20e6  # padded rows would take 262 MB
    finally:
        tracemalloc.stop()


def workbook(path, rows, formatted=()):
    book = openpyxl.Workbook()
    for row in [("slide_id", "label"), *rows]:
        book.active.append(row)
    for cell in formatted:
        book.active[cell].number_format = "0.00"
    book.save(path)
    return path


def test_formatted_cells_and_notes_beside_a_sheets_table_are_not_part_of_it(tmp_path):
    path = workbook(tmp_path / "t.xlsx", [("a", "x", None, "a note")], ["XFD1048576"])
    assert cells(path) == [["a"], ["x"]]


def test_only_filled_rows_count_and_too_many_are_refused_unparsed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TABLE_ROWS", 3)
    rows = [("a", "x"), ("b", 1)]
    (tmp_path / "t.csv").write_text("slide_id,label\na,x\nb,1\n,\n,\n")
    for path in (tmp_path / "t.csv", workbook(tmp_path / "t.xlsx", rows, ["A8", "A9"])):
        assert cells(path) == [["a", "b"], ["x", "1"]]
    monkeypatch.delattr(openpyxl, "load_workbook")
    (tmp_path / "t.csv").write_text("slide_id,label\na,x\nb,1\nc,x")
    for path in (tmp_path / "t.csv", workbook(tmp_path / "t.xlsx", [*rows, ("c", "x")])):
        with pytest.raises(InputError, match="over 3 rows"):
            cells(path)
