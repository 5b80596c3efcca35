"""Messages and progress: a live bar in a terminal, and plain lines in a log file."""

import logging
import re
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import typer
from rich.console import Console
from rich.progress import BarColumn, TaskID, TextColumn
from rich.progress import Progress as Bars
from rich.text import Text

from wsimil.base.errors import InputError, WsimilError
from wsimil.cluster.progress import Progress, watcher

_LINE_EVERY_SECONDS = 30
_MARKS = {logging.WARNING: ("warning: ", "yellow"), logging.ERROR: ("error: ", "bold red")}


def printable(text: str) -> str:
    """Keep a file's name from sending control codes to the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


class _Display(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self._console = Console(stderr=True, soft_wrap=True)
        self._bars: tuple[Bars, TaskID] | None = None
        self._stage: Progress | None = None
        self._began = self._printed = 0.0
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        # Each stage of a run meets the same bad slides and rows. Its own log file has them all.
        if (message := record.getMessage()) not in self._shown:
            self._console.print(Text.assemble(_MARKS.get(record.levelno, ""), printable(message)))
        if record.levelno >= logging.WARNING:
            self._shown.add(message)

    def show(self, progress: Progress) -> None:
        now = time.monotonic()
        if progress is not self._stage:
            self._stage, self._began, self._printed = progress, now, now
        done, spent = progress.finished + progress.partly, now - self._began
        words = f"{progress.finished}/{progress.total}"
        if progress.tiles:
            words += f" slides, {progress.tiles / spent:,.0f} tiles/s"
        if done and not progress.over:
            words += f", {timedelta(seconds=round(spent * (progress.total - done) / done))} left"
        if not self._console.is_terminal:
            if now - self._printed > _LINE_EVERY_SECONDS:
                self._console.print(Text(f"{progress.title}: {words}"))
                self._printed = now
            return
        if self._bars is None:
            columns = (TextColumn(progress.title), BarColumn(), TextColumn("{task.description}"))
            bars = Bars(*columns, console=self._console, transient=True)
            bars.start()
            self._bars = (bars, bars.add_task(words, total=progress.total))
        self._bars[0].update(self._bars[1], completed=done, description=words)
        if progress.over:
            self._bars[0].stop()
            self._bars = None


@contextmanager
def reporting() -> Iterator[None]:
    """Show what a command does, and turn its errors into exit statuses."""
    display, log = _Display(), logging.getLogger("wsimil")
    log.setLevel(logging.INFO)
    log.addHandler(display)
    token = watcher.set(display.show)
    # SLURM ends a job with SIGTERM, which should stop workers just as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except WsimilError as error:
        log.error("%s", error)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        log.error("%s. Check the path, and the disk's space and rights; then run again.", error)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        log.warning("Stopped. Finished work is kept: the same command goes on from here.")
        raise typer.Exit(130) from None
    finally:
        signal.signal(signal.SIGTERM, before)
        watcher.reset(token)
        log.removeHandler(display)
