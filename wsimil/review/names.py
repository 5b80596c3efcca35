"""Readers' names."""

import unicodedata
from collections.abc import Iterable
from itertools import combinations

from wsimil.base import limits
from wsimil.base.errors import InputError
from wsimil.files.records import digest


def reader_name(typed: str | None) -> str:
    """Return a reader's name, tidied, or an empty string if none was given."""
    if typed is None:
        return ""
    name = " ".join(unicodedata.normalize("NFC", typed).split())
    if not name or len(name) > limits.READER_CHARACTERS:
        raise InputError(f"A reader's name needs 1 to {limits.READER_CHARACTERS} characters.")
    return name


def reader_key(name: str) -> str:
    """Return what tells readers apart. Case does not."""
    return digest(name.casefold())


def similar_names(names: Iterable[str]) -> list[tuple[str, str]]:
    """Return the pairs that differ only in accents, spaces or punctuation."""
    pairs = combinations(sorted(names), 2)
    return [(one, other) for one, other in pairs if _letters(one) == _letters(other)]


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFD", name.casefold())))
