"""What a command returns, and the log that it leaves."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wsimil.cluster.task import Failure
from wsimil.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger("wsimil")


@dataclass(frozen=True)
class Outcome:
    """The result of a command. Slides that failed do not raise: look at `failed`."""

    path: Path
    """The folder that was written, or read."""
    rows: list[dict[str, Any]] = field(repr=False)
    """One row for each slide. `table` is the same as a DataFrame."""
    failed: dict[str, str] = field(default_factory=dict)
    """The cause and remedy for each slide that failed."""
    metrics: dict[str, Any] | None = field(default=None, repr=False)
    """The figures, where there were labels to score against."""
    report: Path | None = None
    """The page or picture to look at."""

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows)


def report_failure(slide_id: str, failure: Failure) -> str:
    """Log a slide's failure, and return its message."""
    log.error("%s failed: %s", slide_id, failure.message)
    if failure.trace:
        log.debug("%s", failure.trace)
    return failure.message


@contextmanager
def logged(folder: Path, command: str) -> Iterator[None]:
    """Copy this run's messages to `folder/logs`."""
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{command}-{os.getpid()}.log"
    try:
        (folder / "logs").mkdir(parents=True, exist_ok=True)
        handlers: list[logging.Handler] = [_QuietFile(folder / "logs" / name, encoding="utf-8")]
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}. Choose another.") from None
    handlers[0].setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    level, propagate = log.level, log.propagate
    if propagate and (logging.root.handlers or not log.handlers):
        handlers.append(_Onward(log.getEffectiveLevel()))
    log.setLevel(logging.DEBUG)
    log.propagate = False
    for handler in handlers:
        log.addHandler(handler)
    try:
        log.debug("wsimil %s, %s", version("wsimil"), command)
        yield
    finally:
        log.setLevel(level)
        log.propagate = propagate
        for handler in handlers:
            log.removeHandler(handler)
        handlers[0].close()


class _Onward(logging.Handler):
    """While the file takes every message, a script gets just those that it asked for."""

    def emit(self, record: logging.LogRecord) -> None:
        logging.root.handle(record)


class _QuietFile(logging.FileHandler):
    """A log on a full disk must not bury the message that says so."""

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        pass

    def close(self) -> None:
        with suppress(OSError):
            super().close()
