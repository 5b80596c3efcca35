"""The slides that `--only` names: by their ids, or in tables of ids."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from wsimil import tables
from wsimil.base.errors import InputError, counted, suggestion
from wsimil.cohort.matching import Matcher
from wsimil.settings import PathLike

Only = PathLike | Sequence[PathLike]
_ID_COLUMNS = ("slide_id", "slide", "slide_name", "filename", "file")


def as_names(only: Only) -> list[str]:
    """Return one value of `only`, or several, as a list."""
    return [str(only)] if isinstance(only, str | os.PathLike) else list(map(str, only))


def named_slides(only: Sequence[str], ids: Collection[str]) -> set[str]:
    """Return those of `ids` that are named. Every name must match exactly one of them."""
    # wsimil's own tables put an apostrophe before an id that looks like a formula.
    by_cell = {str(tables.as_text(each)): each for each in ids} | {each: each for each in ids}
    matcher, typed = Matcher(by_cell), []
    for name in only:
        is_table = name.lower().endswith(tables.SUFFIXES) and not matcher.candidates(name)
        typed += _from_table(Path(name)) if is_table else [name]
    found = {name: matcher.candidates(name) for name in typed}
    if unclear := [name for name, matches in found.items() if len(matches) != 1]:
        what = counted("--only names that match no slide, or several", unclear)
        raise InputError(f"{what}{suggestion(unclear[0], ids)} Correct them, or leave them out.")
    return {by_cell[matches[0]] for matches in found.values()}


def _from_table(path: Path) -> list[str]:
    table = tables.read_table(path, _ID_COLUMNS)
    for name in _ID_COLUMNS:
        column = table.column("another header", None, [name])
        if column is not None and (ids := list(filter(None, table.cells(column).values()))):
            return ids
    raise InputError(f"{path} lists no slides. List them under the header slide_id.")
