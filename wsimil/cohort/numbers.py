"""Read a column of numbers as people type them, or refuse it by row."""

import math
import re
from collections.abc import Mapping

from wsimil.cohort.matching import folded
from wsimil.cohort.spelling import id_in
from wsimil.errors import InputError, some
from wsimil.tables import Table

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII)
_MAY_BE_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def is_number(cell: str) -> bool:
    """Say whether a cell is one plain number, with either decimal mark."""
    return _NUMBER.fullmatch(folded(cell)) is not None


def read_numbers(table: Table, column: int) -> dict[int, float]:
    """Return the numbers by row, without the empty cells and placeholders such as NA."""
    cells = {row: folded(cell) for row, cell in table.cells(column).items() if id_in(cell)}
    _refuse_ambiguous(table, column, cells)
    numbers = {}
    for row, cell in cells.items():
        if _NUMBER.fullmatch(cell) and math.isfinite(number := float(cell.replace(",", "."))):
            numbers[row] = number
    if odd := {row: cell for row, cell in cells.items() if row not in numbers}:
        raise refusal(
            table,
            column,
            odd,
            "should hold plain numbers. Correct these cells, or leave them empty.",
        )
    return numbers


def refusal(table: Table, column: int, cells: Mapping[int, object], cause: str) -> InputError:
    """Return the error for some cells of a column. `cause` is what they do wrong."""
    rows = some(f"row {row}: '{cell}'" for row, cell in cells.items())
    return InputError(f"{table.path}: column '{table.header[column]}' ({rows}) {cause}")


def _refuse_ambiguous(table: Table, column: int, cells: Mapping[int, str]) -> None:
    """Refuse a cell such as 1,250, unless others such as 12,5 show what its mark means."""
    unsure = {row: cell for row, cell in cells.items() if _MAY_BE_GROUPED.fullmatch(cell)}
    sure = [cell for row, cell in cells.items() if row not in unsure and _NUMBER.fullmatch(cell)]
    marks = {mark for mark in ".," for cell in sure if mark in cell}
    # A point is taken as a decimal one unless there are decimal commas, and a comma only then.
    doubted = {row: cell for row, cell in unsure.items() if ("." in cell) == ("," in marks)}
    if doubted := unsure if len(marks) == 2 else doubted:
        cause = "could mean decimals or thousands. Use a decimal point, and no thousands mark."
        raise refusal(table, column, doubted, cause)
