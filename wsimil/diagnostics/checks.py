"""One line of the doctor's report."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from wsimil.base.errors import WsimilError


@dataclass(frozen=True, kw_only=True)
class Check:
    """A test that passed or failed, or a note such as a measurement."""

    name: str
    status: Literal["ok", "failed", "note"]
    detail: str


def verdict(name: str, detail: str, *, passed: bool, remedy: str) -> Check:
    """Return a check that gives its remedy only if it failed."""
    if passed:
        return Check(name=name, status="ok", detail=detail)
    return Check(name=name, status="failed", detail=f"{detail} {remedy}")


@contextmanager
def recording_failure(name: str, checks: list[Check]) -> Iterator[None]:
    """Add any error in the block to `checks`, so that the later checks still run."""
    try:
        yield
    except Exception as error:
        kind = "" if isinstance(error, WsimilError) else f"{type(error).__name__}: "
        detail = kind + " ".join(str(error).split())
        checks.append(Check(name=name, status="failed", detail=detail))
