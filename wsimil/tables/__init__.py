"""Read tables as people save them, and write tables that are safe to open in a spreadsheet."""

from wsimil.tables.reading import SUFFIXES, read_table
from wsimil.tables.table import Table, plain
from wsimil.tables.writing import as_text, write_csv

__all__ = ["SUFFIXES", "Table", "as_text", "plain", "read_table", "write_csv"]
