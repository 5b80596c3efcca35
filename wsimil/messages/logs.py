"""The log file that a command leaves in its output folder."""

import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from wsimil.base.errors import InputError
from wsimil.files.ownership import require_subfolders

log = logging.getLogger("wsimil")


def log_warnings(warnings: Iterable[object]) -> None:
    """Log each of some warnings."""
    for each in warnings:
        log.warning("%s", each)


def report_failure(slide_id: str, message: str, trace: str = "") -> str:
    """Log a slide's failure, and return its message."""
    log.error("%s failed: %s", slide_id, message)
    if trace:
        log.debug("%s", trace)
    return message


@contextmanager
def logged(folder: Path, command: str) -> Iterator[None]:
    """Copy this run's messages to `folder/logs`."""
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{command}-{os.getpid()}.log"
    require_subfolders(folder, ["logs"])
    try:
        (folder / "logs").mkdir(parents=True, exist_ok=True)
        handlers: list[logging.Handler] = [_QuietFile(folder / "logs" / name, encoding="utf-8")]
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}. Choose another.") from None
    handlers[0].setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    level, propagate = log.level, log.propagate
    if propagate and (logging.root.handlers or not log.handlers):
        handlers.append(_ToRootLogger(log.getEffectiveLevel()))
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


class _ToRootLogger(logging.Handler):
    """Pass on the messages at the level that a script asked for, while the file takes all."""

    def emit(self, record: logging.LogRecord) -> None:
        logging.root.handle(record)


class _QuietFile(logging.FileHandler):
    """A log file that ignores its own errors, so that a full disk gives one message."""

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        pass

    def close(self) -> None:
        with suppress(OSError):
            super().close()
