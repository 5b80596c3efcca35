"""Read the rows of a CSV or TSV file."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from wsimil.base import limits
from wsimil.base.errors import InputError
from wsimil.tables.size import check_shape
from wsimil.tables.table import HEADER_WITHIN, Table, header_score

_SEPARATORS = ",;\t|"


def read_delimited(path: Path, data: bytes, expected: set[str]) -> Table:
    """Read UTF-8 text with the separator that gives the likeliest header."""
    lines = max(data.count(b"\n"), data.count(b"\r"))
    if lines > limits.TABLE_LINES:
        raise InputError(
            f"{path} has over {limits.TABLE_LINES:,} lines. "
            "Remove the empty ones, and keep only this study's rows."
        )
    check_shape(path, cells=lines + max(data.count(mark.encode()) for mark in _SEPARATORS))

    def best_header(separator: str) -> tuple[tuple[int, int], int]:
        head = islice(_rows(path, data, separator), HEADER_WITHIN)
        scores = [(header_score(row, expected), number) for number, row in head]
        return max(scores, key=lambda scored: scored[0], default=((0, 0), 0))

    headers = {separator: best_header(separator) for separator in _SEPARATORS}
    separator = max(headers, key=lambda mark: headers[mark][0])
    if lines >= limits.TABLE_ROWS:  # count the rows before any is kept
        counted = islice(_rows(path, data, separator), limits.TABLE_ROWS + 1)
        check_shape(path, rows=sum(1 for _ in counted))
    rows = dict(_rows(path, data, separator))
    if b'"' in data and any("\n" in cell for row in rows.values() for cell in row):
        rows = dict(_rows(path, data, separator, strict=True))  # an unclosed quote swallows rows
    first = headers[separator][1]
    header = rows.get(first, [])
    rows = {number: row for number, row in rows.items() if number > first}
    for number, row in rows.items():
        if any(row[len(header) :]):
            raise InputError(
                f"{path}: row {number} has more cells than the header. "
                "Name every column, and put quotes around text that holds the separator."
            )
    return Table(path=path, header=header, rows=rows)


def _rows(
    path: Path, data: bytes, separator: str, *, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that are not empty, with their numbers."""
    text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig")
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict)
    for number, row in enumerate(reader, 1):
        if len(row) > limits.TABLE_COLUMNS:
            check_shape(path, columns=len(row))
        if any(row) and any(cells := [cell.strip() for cell in row]):
            yield number, cells
