"""A worker's reader processes, which all its slides share."""

import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from queue import Empty, PriorityQueue
from typing import Any, NamedTuple, TypeVar

from wsimil.slides.reader_process import ReaderProcess, SlideFile

_T = TypeVar("_T")
_IDLE_SECONDS = 120
"""After this long without work a process ends, since a cluster may outlive the run."""
_creating = threading.Lock()


class _Request(NamedTuple):
    can_wait: bool
    number: int
    file: SlideFile
    work: Callable[[ReaderProcess], Any]
    future: Future[Any]


class ReaderPool:
    """Threads that each drive one reader process, and replace it if it dies."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._requests: PriorityQueue[_Request] = PriorityQueue()
        self._numbers = itertools.count()
        for _ in range(size):
            threading.Thread(target=self._serve, name="wsimil-read", daemon=True).start()

    def submit(
        self, file: SlideFile, work: Callable[[ReaderProcess], _T], *, urgent: bool = False
    ) -> Future[_T]:
        """Call `work` in a thread, with a process that has the slide open."""
        future: Future[_T] = Future()
        number = next(self._numbers)
        self._requests.put(
            _Request(can_wait=not urgent, number=number, file=file, work=work, future=future)
        )
        return future

    def _serve(self) -> None:
        reader = None
        with suppress(OSError):  # the first request tries again, and reports the error
            reader = ReaderProcess()
        while True:
            try:
                reader = self._run(self._requests.get(timeout=_IDLE_SECONDS), reader)
            except Empty:
                if reader:
                    reader.stop()
                reader = None
            if reader and self._requests.empty():
                reader.close_slide()

    def _run(self, request: _Request, reader: ReaderProcess | None) -> ReaderProcess | None:
        """Do one request, and return the process for the next."""
        if not request.future.set_running_or_notify_cancel():
            return reader
        try:
            if reader and not reader.is_alive():
                reader.stop()
                reader = None
            reader = reader or ReaderProcess()
            reader.open(request.file)
            request.future.set_result(request.work(reader))
        except Exception as error:
            request.future.set_exception(error)
        return reader


_pool = cache(ReaderPool)


def reader_pool(size: int) -> ReaderPool:
    """Return this process's pool. It is started once, and serves every later run too."""
    with _creating:
        return _pool(size)
