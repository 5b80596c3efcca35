"""Progress of the running stage, for whoever shows it."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Progress:
    """One stage's tasks."""

    title: str
    total: int
    finished: int = 0
    partly: float = 0
    """The summed shares of the running tasks that are done."""
    tiles: int = 0
    over: bool = False


watcher: ContextVar[Callable[[Progress], None]] = ContextVar("watcher", default=lambda _: None)
