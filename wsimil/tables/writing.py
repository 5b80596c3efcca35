"""Write CSV files that are safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from wsimil.files.writing import atomic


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
