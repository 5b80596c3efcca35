"""Read a column of numbers as people type them, or refuse it by row."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from wsimil.base.errors import InputError, some
from wsimil.cohort.matching import folded
from wsimil.cohort.spelling import id_in
from wsimil.tables import Table

_PLAIN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<mark>[.,'’ ])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?", re.ASCII
)
_MISSING_CODE = re.compile(r"-1|-[789]|-?(9+[789]|88+|77+)(\.9+)?")
_LEAST_OTHER_VALUES = 5


@dataclass(frozen=True, kw_only=True)
class Numbers:
    """A column's numbers by row, without its gaps."""

    by_row: dict[int, float]
    warnings: list[str]


def is_number(cell: str) -> bool:
    """Say whether a cell is one number, with any decimal and thousands marks."""
    return any(form.fullmatch(folded(cell)) for form in (_PLAIN, _GROUPED))


def read_numbers(table: Table, column: int) -> Numbers:
    """Read a column. Empty cells, placeholders such as NA and codes such as -99 are gaps."""
    cells = {row: folded(cell) for row, cell in table.cells(column).items() if id_in(cell)}
    cells = _without_thousands_marks(table, column, cells)
    numbers = {}
    for row, cell in cells.items():
        if _PLAIN.fullmatch(cell) and math.isfinite(number := float(cell.replace(",", "."))):
            numbers[row] = number
    if odd := {row: cell for row, cell in cells.items() if row not in numbers}:
        cause = "should hold plain numbers. Correct these cells, or leave them empty."
        raise refusal(table, column, odd, cause)
    codes = missing_codes(numbers.values())
    return Numbers(
        by_row={row: number for row, number in numbers.items() if number not in codes},
        warnings=[
            code_warning(table, column, code, [row for row, x in numbers.items() if x == code])
            for code in codes
        ],
    )


def missing_codes(numbers: Collection[float]) -> list[float]:
    """Return the usual codes for a missing value, such as 999, that the other numbers rule out."""
    counts = Counter(numbers)
    codes = sorted(number for number in counts if _MISSING_CODE.fullmatch(f"{number:g}"))
    if len(others := counts.keys() - set(codes)) < 2:
        return []
    low, high = min(others), max(others)

    def is_ruled_out(code: float) -> bool:
        repeated = counts[code] > 1
        if code < 0 <= low and len(others) >= _LEAST_OTHER_VALUES and (repeated or code < -1):
            return True
        gap = max(code - high, low - code)
        return abs(code) > 9 and gap > (1 if repeated else 3) * (high - low)

    return list(filter(is_ruled_out, codes))


def code_warning(table: Table, column: int, code: float, rows: Collection[int]) -> str:
    """Say that a code was read as a gap."""
    return (
        f"{table.path.name}: {code:g} in column '{table.header[column]}' lies far from the other "
        f"values, and was taken as a code for a missing one (rows {some(rows)})."
    )


def refusal(table: Table, column: int, cells: Mapping[int, object], cause: str) -> InputError:
    """Return the error for some cells of a column. `cause` is what they do wrong."""
    rows = some(f"row {row}: '{cell}'" for row, cell in cells.items())
    return InputError(f"{table.path}: column '{table.header[column]}' ({rows}) {cause}")


def _without_thousands_marks(table: Table, column: int, cells: dict[int, str]) -> dict[int, str]:
    """A cell such as 1,250 has two readings. It is refused unless the others settle which."""
    marks = {
        row: found["mark"] for row, cell in cells.items() if (found := _GROUPED.fullmatch(cell))
    }
    unsure = {row: mark for row, mark in marks.items() if _PLAIN.fullmatch(cells[row])}
    thousands = {mark for row, mark in marks.items() if row not in unsure}
    sure = {
        row: cell.replace(marks[row], "") if row in marks else cell
        for row, cell in cells.items()
        if row not in unsure
    }
    numbers = [cell for cell in sure.values() if _PLAIN.fullmatch(cell)]
    # With no evidence either way, a point is a decimal one.
    decimal = {mark for mark in ".," for cell in numbers if mark in cell} or {"."} - thousands
    settled, doubted = {}, {}
    for row, mark in unsure.items():
        if mark in thousands - decimal:
            settled[row] = cells[row].replace(mark, "")
        elif decimal == {mark} and mark not in thousands:
            settled[row] = cells[row]
        else:
            doubted[row] = cells[row]
    if doubted:
        cause = "could mean decimals or thousands. Use a decimal point, and no thousands mark."
        raise refusal(table, column, doubted, cause)
    return dict(sorted((sure | settled).items()))
