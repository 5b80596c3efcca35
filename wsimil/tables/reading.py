"""Open a table, whichever way it was saved."""

import csv
import io
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from wsimil.base.errors import InputError
from wsimil.tables.delimited import read_delimited
from wsimil.tables.size import check_bytes
from wsimil.tables.table import Table, plain

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".zip")
_DAMAGED = (
    zipfile.BadZipFile,
    zlib.error,
    csv.Error,
    EOFError,
    LookupError,
    RuntimeError,  # a ZIP file with a password, or with a method that Python lacks
    SyntaxError,
    TypeError,
    ValueError,
)


def read_table(path: Path, expected: Collection[str], sheet: str | None = None) -> Table:
    """Read CSV, TSV, Excel or one of them zipped. The header is the row with `expected` names.

    Every cell stays text. Title lines, empty rows and repeats of the header are skipped.
    """
    names = {plain(name) for name in expected}
    try:
        check_bytes(path, path.stat().st_size)
        data = path.read_bytes()
        if path.suffix.lower() == ".zip":
            data = _unzip(path, data)
        if data.startswith(b"PK\x03\x04"):
            from wsimil.tables.workbook import read_workbook  # openpyxl is slow to import

            table = read_workbook(path, data, names, sheet)
        else:
            table = read_delimited(path, data, names)
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror or error}. Check the path."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or .xlsx.") from None
    except _DAMAGED as error:
        raise InputError(
            f"{path} cannot be read as a table: {error}. Save it as 'CSV UTF-8' or as .xlsx."
        ) from None
    rows = {number: row for number, row in table.rows.items() if row != table.header}
    if not rows:
        raise InputError(f"{path} has no rows under a header. Is it the right file?")
    return replace(table, rows=rows)


def _unzip(path: Path, data: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        inside = [f for f in archive.infolist() if not (f.is_dir() or "__MACOSX" in f.filename)]
        if len(inside) != 1:
            raise InputError(f"{path} holds {len(inside)} files. Unpack it, and give the table.")
        check_bytes(path, inside[0].file_size)
        return archive.read(inside[0])
