"""Tables as people save them in, and tables that are safe to open in a spreadsheet out."""

import csv
import io
import re
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from wsimil import limits
from wsimil.errors import InputError, some, suggestion
from wsimil.files import atomic

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".zip")
_HEADER_WITHIN = 30
_Cells = list[list[str]]


def plain(name: str) -> str:
    """Reduce a column's name so that 'Slide ID' and 'slide_id' are one."""
    return re.sub(r"[\s_.\-]", "", name.casefold())


@dataclass(frozen=True)
class Table:
    """Text cells under a header. Rows are keyed by their number in a spreadsheet program."""

    path: Path
    header: list[str]
    rows: dict[int, list[str]]

    def column(self, flag: str, asked: str | None, usual: Sequence[str] = ()) -> int | None:
        """Find the column that was asked for, else the one with a usual name, else nothing."""
        wanted = {plain(name) for name in ([asked] if asked else usual)}
        found = [index for index, name in enumerate(self.header) if plain(name) in wanted]
        found = [index for index in found if self.header[index] == asked] or found
        if asked and not found:
            raise InputError(
                f"{self.path} has no column '{asked}' for {flag}.{suggestion(asked, self.header)} "
                f"Its columns are {some(self.header, 20)}."
            )
        if len({tuple(self.cells(index).values()) for index in found}) > 1:
            raise InputError(
                f"{self.path}: the columns {some(self.header[index] for index in found)} could "
                f"each be meant. Rename one, or choose with {flag}."
            )
        return found[0] if found else None

    def cells(self, column: int | None) -> dict[int, str]:
        """Return a column by row number. A column that is not there is empty."""
        return {n: "" if column is None else row[column] for n, row in self.rows.items()}


def read_table(path: Path, expected: Collection[str], sheet: str | None = None) -> Table:
    """Read CSV, TSV, Excel or one of them zipped. The header is the row with `expected` names.

    Every cell stays text. Title lines, empty rows and repeats of the header are skipped.
    """
    names = {plain(name) for name in expected}
    try:
        _refuse_large(path, path.stat().st_size)
        data = path.read_bytes()
        if path.suffix.lower() == ".zip":
            data = _unzip(path, data)
        excel = data.startswith(b"PK")
        readings = _sheets(path, data, sheet) if excel else _splittings(path, data, names)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except (zipfile.BadZipFile, KeyError, csv.Error, SyntaxError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read as a table: {error}. Save it as 'CSV UTF-8' or as .xlsx."
        ) from None
    with_header = [name for name, cells in readings.items() if _header_row(cells, names)[0]]
    if len(with_header) > 1:
        raise InputError(f"{path} has the sheets {some(with_header)}. Choose one with --sheet.")
    cells = readings[with_header[0]] if with_header else next(iter(readings.values()), [])
    if len(cells) > limits.TABLE_ROWS:
        raise InputError(f"{path} has over {limits.TABLE_ROWS:,} rows. Keep only this study's.")
    return _table(path, cells, _header_row(cells, names)[2])


def _refuse_large(path: Path, size: int) -> None:
    if size > limits.TABLE_BYTES:
        raise InputError(
            f"{path} holds over {limits.TABLE_BYTES >> 20} MB. Keep only the columns you need."
        )


def _unzip(path: Path, data: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        inside = [f for f in archive.infolist() if not (f.is_dir() or "__MACOSX" in f.filename)]
        if len(inside) != 1:
            raise InputError(f"{path} holds {len(inside)} files. Unpack it, and give the table.")
        _refuse_large(path, inside[0].file_size)
        return archive.read(inside[0])


def _sheets(path: Path, data: bytes, sheet: str | None) -> dict[str, _Cells]:
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        _refuse_large(path, sum(file.file_size for file in archive.infolist()))
    book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    pages = [page for page in book.worksheets if not sheet or plain(page.title) == plain(sheet)]
    if not pages:
        raise InputError(f"{path} has no sheet '{sheet}', only {some(book.sheetnames)}.")
    sheets = {}
    for page in pages:
        page.reset_dimensions()  # some programs write a wrong size, which would cut rows off
        rows = islice(page.iter_rows(), limits.TABLE_ROWS + 1)
        sheets[page.title] = [[_shown(c.value, c.number_format) for c in row] for row in rows]
    return sheets


def _shown(value: object, number_format: str | None) -> str:
    """Return a cell as Excel shows it: the number 7 with the format 000 is the id 007."""
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        padded = number_format and set(number_format) == {"0"}
        return str(int(value)).zfill(len(number_format or "") if padded else 0)
    return "" if value is None else str(value)


def _splittings(path: Path, data: bytes, names: set[str]) -> dict[str, _Cells]:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or .xlsx.") from None

    def split(separator: str, rows: int, *, strict: bool = False) -> _Cells:
        lines = io.StringIO(text, newline=None)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        return list(islice(reader, rows))

    best = max(",;\t|", key=lambda mark: _header_row(split(mark, _HEADER_WITHIN), names)[:2])
    cells = split(best, limits.TABLE_ROWS + 1)
    if any("\n" in cell for row in cells for cell in row):
        split(best, limits.TABLE_ROWS + 1, strict=True)  # an unclosed quote swallows rows
    return {"": cells}


def _header_row(cells: _Cells, names: set[str]) -> tuple[int, int, int]:
    """Return the likeliest header's count of expected names, its width and its index."""
    scores = [
        (len({plain(cell) for cell in row} & names), sum(bool(cell.strip()) for cell in row), index)
        for index, row in enumerate(cells[:_HEADER_WITHIN])
    ]
    # Data can look like a name too ('train'), so the first of the rows with most names wins.
    return max(scores, key=lambda s: (s[0], min(s[1], 2) if s[0] else s[1]), default=(0, 0, 0))


def _table(path: Path, cells: _Cells, first: int) -> Table:
    stripped = [[cell.strip() for cell in row] for row in cells]
    header = stripped[first] if cells else []
    rows = {}
    for number, row in enumerate(stripped[first + 1 :], first + 2):
        if any(row[len(header) :]):
            raise InputError(
                f"{path}: row {number} has more cells than the header. "
                "Name every column, and put quotes around text that holds the separator."
            )
        row = (row + [""] * len(header))[: len(header)]
        if any(row) and row != header:
            rows[number] = row
    if not rows:
        raise InputError(f"{path} has no rows under a header. Is it the right file?")
    return Table(path, header, rows)


def as_text(cell: object) -> object:
    """Keep a spreadsheet from running users' text as a formula, by a leading apostrophe."""
    formula = isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell)
    return f"'{cell}" if formula and not re.fullmatch(r"[+-]?\d*\.?\d*", str(cell)) else cell


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write rows atomically. A cell that a row lacks is left empty."""
    with atomic(path) as part, part.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(map(as_text, columns))
        table.writerows([as_text(row.get(name)) for name in columns] for row in rows)
