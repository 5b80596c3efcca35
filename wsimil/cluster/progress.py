"""Progress of the running stage, for whoever shows it."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

_T = TypeVar("_T")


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


def tracked(title: str, items: Iterable[_T], total: int) -> Iterator[_T]:
    """Yield the items of a loop that runs in this process, and show its progress."""
    show, progress = watcher.get(), Progress(title, total)
    try:
        show(progress)
        for item in items:
            yield item
            progress.finished += 1
            show(progress)
    finally:
        progress.over = True
        show(progress)
