"""The program of a reader process. It answers pickled requests from its standard input."""

import mmap
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Generator
from pathlib import Path
from queue import SimpleQueue
from typing import Any, BinaryIO

from wsimil.base.errors import WsimilError
from wsimil.slides.access import Tick
from wsimil.slides.formats import open_slide
from wsimil.slides.reader import SlideReader
from wsimil.slides.shared_buffer import map_buffer


class _Session:
    """The open slide. Each public method is a request."""

    def __init__(self, buffer: mmap.mmap, tick: Tick) -> None:
        self._buffer, self._tick = buffer, tick
        self._slide: SlideReader | None = None
        self._steps: Generator[Any, None, None] | None = None

    def open(self, path: Path | None) -> None:
        """Close the last slide, and open another unless `path` is None."""
        previous, self._slide, self._steps = self._slide, None, None
        if previous:
            previous.close()
        if path:
            self._slide = open_slide(path)

    def call(self, function: Callable[..., Any]) -> Any:
        return function(self._slide, self._tick)

    def start(self, function: Callable[..., Generator[Any, None, None]]) -> None:
        self._steps = function(self._slide, self._buffer)

    def step(self, _: None) -> Any:
        assert self._steps
        return next(self._steps, None)


def _listen(pipe: BinaryIO, requests: SimpleQueue[bytes]) -> None:
    """Exit as soon as the worker has gone, even if the main thread is stuck in a slide."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(0)


def _send(replies: BinaryIO, kind: str, value: object) -> None:
    message = pickle.dumps((kind, value), pickle.HIGHEST_PROTOCOL)
    try:
        replies.write(message)
        replies.flush()
    except OSError:  # the worker has gone
        os._exit(0)


def main() -> None:
    """Answer each request with any number of ticks, and then a result or an error."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing a library prints is taken for a reply
    # On Windows, loading OpenBLAS examines standard input, and waits for any read of it to end.
    pipe = os.fdopen(os.dup(0), "rb")
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    requests: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, requests), daemon=True).start()
    session = _Session(map_buffer(sys.argv[1]), lambda: _send(replies, "tick", None))
    while True:
        try:
            method, argument = pickle.loads(requests.get())
            _send(replies, "result", getattr(session, method)(argument))
        except (WsimilError, OSError) as error:
            _send(replies, "error", error)
        except Exception as error:  # a library's own exception may not survive pickling
            plain = RuntimeError(f"{type(error).__name__}: {error}")
            plain.add_note(traceback.format_exc())
            _send(replies, "error", plain)


if __name__ == "__main__":
    main()
