"""Read a sheet of an Excel workbook as Excel shows it."""

import io
import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet._reader import WorkSheetParser

from wsimil.base import limits
from wsimil.base.errors import InputError, some
from wsimil.tables.size import check_bytes, check_shape
from wsimil.tables.table import HEADER_WITHIN, Table, header_score, plain

_Row = dict[int, str]
"""The filled cells, by their column from 0."""
_ROW_WITHOUT_VALUES = re.compile(
    rb"<row r=[^<>]*(?:/>|>(?:<c [^<>]*/>)*</row>)(?=<row r=|</sheetData>)"
)
"""Formatting a whole column can leave a million of these, and they are slow to parse."""


def read_workbook(path: Path, data: bytes, expected: set[str], sheet: str | None) -> Table:
    """Read the sheet that was asked for, else the only one with an expected column."""
    _check_size(path, data)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles that it cannot keep
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        sheets = [
            _Sheet(page, expected)
            for page in book.worksheets
            if not sheet or plain(page.title) == plain(sheet)
        ]
        if not sheets:
            raise InputError(f"{path} has no sheet '{sheet}', only {some(book.sheetnames)}.")
        with_header = [each for each in sheets if each.expected_names]
        if len(with_header) > 1:
            titles = some(each.title for each in with_header)
            raise InputError(f"{path} has the sheets {titles}. Choose one with --sheet.")
        return (with_header or sheets)[0].table(path)


def _check_size(path: Path, data: bytes) -> None:
    """Count rows in the raw XML, since parsing a million of them takes most of a minute."""
    most = limits.TABLE_ROWS
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_bytes(path, sum(part.file_size for part in archive.infolist()))
        for name in archive.namelist():
            if "worksheets/" in name and (xml := archive.read(name)).count(b"row>") > most:
                # From a row's first value to its end: rows that are only formatted do not count.
                filled = re.finditer(rb"(?:v|is)>(?s:.*?)(?:row>|\Z)", xml)
                check_shape(path, rows=sum(1 for _ in islice(filled, most + 1)))


class _Sheet:
    """A worksheet that is parsed as far as its header, until its table is asked for."""

    def __init__(self, page: Any, expected: set[str]) -> None:
        self.title: str = page.title
        self._page = page
        with page._get_source() as source:
            xml = _ROW_WITHOUT_VALUES.sub(b"", source.read())
        # iter_rows() makes up every absent row and cell, and does not give the merged ranges.
        self._parser = WorkSheetParser(
            io.BytesIO(xml),
            page._shared_strings,
            data_only=True,
            epoch=page.parent.epoch,
            date_formats=page.parent._date_formats,
            timedelta_formats=page.parent._timedelta_formats,
        )
        self._rest = self._filled_rows()
        self._head = dict(islice(self._rest, HEADER_WITHIN))
        scores = {n: header_score(row.values(), expected) for n, row in self._head.items()}
        self._header_number = max(scores, key=scores.__getitem__, default=0)
        self.expected_names = scores[self._header_number][0] if scores else 0

    def table(self, path: Path) -> Table:
        """Return the rows under the header. Notes to the right of its last name are ignored."""
        rows = self._head | dict(self._rest)
        header = _as_list(rows.get(self._header_number, {}))
        rows = {
            number: {column: cell for column, cell in row.items() if column < len(header)}
            for number, row in rows.items()
            if number > self._header_number
        }
        self._fill_merged(path, rows, len(header))
        check_shape(path, cells=sum(max(row) + 1 for row in rows.values() if row))
        lists = {number: _as_list(row) for number, row in rows.items() if row}
        return Table(path=path, header=header, rows=lists)

    def _filled_rows(self) -> Iterator[tuple[int, _Row]]:
        for number, cells in self._parser.parse():
            shown = {c["column"] - 1: self._shown(c) for c in cells if c["value"] is not None}
            if row := {column: text for column, text in shown.items() if text}:
                yield number, row

    def _shown(self, cell: dict[str, Any]) -> str:
        """Return a cell as Excel shows it: the number 7 with the format 000 is the id 007."""
        value = cell["value"]
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is int and cell["style_id"]:
            number_format = ReadOnlyCell(self._page, **cell).number_format
            if set(number_format) == {"0"}:
                return str(value).zfill(len(number_format))
        return str(value).strip()

    def _fill_merged(self, path: Path, rows: dict[int, _Row], width: int) -> None:
        """Give every cell of a merged range the value that Excel shows across it."""
        merged = self._parser.merged_cells
        numbers, cells, fills = sorted(rows), 0, []
        for area in merged.mergeCell if merged else ():
            first_row = rows.get(area.min_row, {})
            value = first_row.get(area.min_col - 1)
            is_heading = area.min_row == area.max_row and len(first_row) == 1
            if value and not is_heading:
                covered = range(
                    bisect_left(numbers, area.min_row), bisect_right(numbers, area.max_row)
                )
                columns = range(area.min_col - 1, min(area.max_col, width))
                cells += len(covered) * len(columns)
                fills.append((covered, columns, value))
        check_shape(path, cells=cells)
        for covered, columns, value in fills:
            for index in covered:
                rows[numbers[index]].update(dict.fromkeys(columns, value))


def _as_list(row: _Row) -> list[str]:
    cells = [""] * (max(row, default=-1) + 1)
    for column, text in row.items():
        cells[column] = text
    return cells
