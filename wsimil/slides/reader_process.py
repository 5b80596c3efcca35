"""A child process that opens slides, so that reading them needs none of this interpreter's time."""

import math
import mmap
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from wsimil.base.errors import SlideError
from wsimil.slides.access import Tick
from wsimil.slides.reader import SlideReader
from wsimil.slides.shared_buffer import create_buffer, descriptors, map_buffer

_T = TypeVar("_T")
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_WATCH_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True, eq=False)
class SlideFile:
    """A file to read. It compares by identity, so a file that was replaced is opened again."""

    path: Path
    timeout: float
    """Seconds without an answer after which its reader counts as hung."""


class ReaderProcess:
    """One thread uses it at a time. It is a plain subprocess, which Dask's workers may start."""

    def __init__(self) -> None:
        handle = create_buffer()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "wsimil.slides.reader_main", handle],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=descriptors(handle),
                env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            )
        finally:
            self.buffer = map_buffer(handle)
        self._file: SlideFile | None = None
        self._is_open = self._hung = False
        self._deadline = math.inf
        threading.Thread(target=self._watch, name="wsimil-watch", daemon=True).start()

    def is_alive(self) -> bool:
        """Say whether the process can take requests."""
        return self._process.poll() is None

    def open(self, file: SlideFile) -> None:
        """Make `file` the open slide, unless it is already."""
        if not (self._is_open and file is self._file):
            self._file, self._is_open = file, False
            self._ask("open", file.path)
            self._is_open = True

    def close_slide(self) -> None:
        """Release the open slide's files."""
        if self._is_open:
            self._is_open = False
            with suppress(SlideError):  # its work is done, and a dead process gets replaced
                self._ask("open", None)

    def call(self, function: Callable[[SlideReader, Tick], _T], tick: Tick) -> _T:
        """Return `function(slide, tick)`, computed in the process."""
        return cast(_T, self._ask("call", function, tick))

    def iterate(
        self, function: Callable[[SlideReader, mmap.mmap], Generator[_T, None, None]]
    ) -> Iterator[_T]:
        """Yield from `function(slide, buffer)`. The buffer is unchanged until the next step."""
        self._ask("start", function)
        while (item := self._ask("step", None)) is not None:
            yield item

    def stop(self) -> None:
        """End the process."""
        self._is_open = False
        self._process.kill()
        self._process.wait()
        for pipe in (self._process.stdin, self._process.stdout):
            assert pipe
            with suppress(OSError):
                pipe.close()

    def _ask(self, method: str, argument: object, tick: Tick = lambda: None) -> Any:
        kind, value = self._exchange(pickle.dumps((method, argument)))
        while kind == "tick":
            try:
                tick()
            except BaseException:
                self.stop()  # or its reply would be taken for that to the next request
                raise
            kind, value = self._exchange(None)
        if kind == "error":
            raise value
        return value

    def _exchange(self, request: bytes | None) -> tuple[str, Any]:
        """Send a request, if there is one, and return the next reply."""
        assert self._file and self._process.stdin and self._process.stdout
        self._deadline = time.monotonic() + self._file.timeout
        try:
            if request:
                pickle.dump(request, self._process.stdin)
                self._process.stdin.flush()
            reply: tuple[str, Any] = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.stop()
            raise self._failure(self._file) from None
        finally:
            self._deadline = math.inf
        return reply

    def _failure(self, file: SlideFile) -> SlideError:
        if self._hung:
            return SlideError(
                f"{file.path.name}: reading it made no progress for {file.timeout:g} seconds. "
                "Check the file and its disk, or raise --stall-timeout."
            )
        return SlideError(
            f"{file.path.name}: the process that read it crashed or was killed (exit status "
            f"{self._process.returncode}). Check the file, or allow more memory, and run again."
        )

    def _watch(self) -> None:
        while self._process.returncode is None:
            time.sleep(_WATCH_SECONDS)
            if time.monotonic() > self._deadline:
                self._hung = True
                self._process.kill()
