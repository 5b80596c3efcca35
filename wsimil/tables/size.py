"""Refuse tables that are past the limits."""

from pathlib import Path

from wsimil.base import limits
from wsimil.base.errors import InputError


def check_bytes(path: Path, size: int) -> None:
    """Refuse a table whose unpacked size is past the limit."""
    if size > limits.TABLE_BYTES:
        raise InputError(
            f"{path} holds over {limits.TABLE_BYTES >> 20} MB once unpacked. "
            "Save only the rows and columns that you need, as CSV."
        )


def check_shape(path: Path, *, rows: int = 0, columns: int = 0, cells: int = 0) -> None:
    """Refuse a table with too many rows, columns or cells."""
    for unit, count, limit in (
        ("rows", rows, limits.TABLE_ROWS),
        ("columns", columns, limits.TABLE_COLUMNS),
        ("cells", cells, limits.TABLE_CELLS),
    ):
        if count > limit:
            raise InputError(
                f"{path} has over {limit:,} {unit}. Save only this study's rows, and the columns "
                "that you need, in a file of their own."
            )
