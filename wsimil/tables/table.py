"""A table of text, and the rules for finding its header and its columns."""

import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from wsimil.base.errors import InputError, some, suggestion

HEADER_WITHIN = 30
"""The header is one of this many first rows that are not empty."""


def plain(name: str) -> str:
    """Reduce a column's name so that 'Slide ID' and 'slide_id' are one."""
    return re.sub(r"[\s_.\-\u200b\ufeff]", "", name.casefold())


def header_score(cells: Collection[str], expected: set[str]) -> tuple[int, int]:
    """Rank a row as the header: by its expected names, and then by its filled cells."""
    filled = [cell for cell in cells if cell]
    known = len(set(map(plain, filled)) & expected)
    # Data can look like a name too ('train'), so a wider row must not beat an earlier one.
    return known, min(len(filled), 2) if known else len(filled)


@dataclass(frozen=True, kw_only=True)
class Table:
    """Text cells under a header. Rows are keyed by their number in a spreadsheet program.

    A row may be shorter than the header, so that a wide header costs nothing. Use `cells`.
    """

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
        if len(found) > 1 and any(_differ(row, found) for row in self.rows.values()):
            raise InputError(
                f"{self.path}: the columns {some(self.header[index] for index in found)} could "
                f"each be meant. Rename one, or choose with {flag}."
            )
        return found[0] if found else None

    def cells(self, column: int | None) -> dict[int, str]:
        """Return a column by row number. A column that is not there is empty."""
        if column is None:
            return dict.fromkeys(self.rows, "")
        return {n: row[column] if column < len(row) else "" for n, row in self.rows.items()}


def _differ(row: list[str], columns: list[int]) -> bool:
    present = bisect_left(columns, len(row))
    values = {row[column] for column in columns[:present]}
    if present < len(columns):
        values.add("")
    return len(values) > 1
