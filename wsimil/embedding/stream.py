"""Read and encode a slide's tiles in threads, and hand the features on in order."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsimil.embedding.engines import Loaded
from wsimil.embedding.pixels import sharpness
from wsimil.embedding.timing import Clock
from wsimil.slides.tiles import TileReader

_JOB_BYTES = 2**27


class Encoded(NamedTuple):
    """The features of some consecutive tiles of a slide."""

    rows: range
    features: list[NDArray[np.float32]]
    """One array for each engine."""
    dropped: dict[int, str]
    """The reason for each row that is left out."""
    clock: Clock


@cache
def _threads(count: int) -> ThreadPoolExecutor:
    """The slides in a process share one pool, so the next is read while the last is finished."""
    return ThreadPoolExecutor(count, "wsimil-embed")


def encode_tiles(
    reader: TileReader,
    engines: Sequence[Loaded],
    *,
    cores: int,
    tile_um: float,
    min_focus: float,
) -> Generator[Encoded, None, None]:
    """Yield every tile's features. Each tile is read once, whatever the number of engines."""

    def job(rows: range) -> Encoded:
        clock = Clock()
        with clock.step("reading"):
            tiles = np.empty((len(rows), reader.px, reader.px, 3), np.uint8)
            dropped = dict.fromkeys(reader.read(rows, tiles), "corrupt")
            if min_focus:
                for index in np.flatnonzero(sharpness(tiles, tile_um) < min_focus):
                    dropped.setdefault(rows[index], "blurred")
        return Encoded(rows, [e.engine.encode(tiles, clock) for e in engines], dropped, clock)

    threads = cores + 2  # the spare ones read while all others encode
    step = max(1, min(engines[0].job_tiles, _JOB_BYTES // (3 * reader.px**2)))
    every = range(len(reader.coords))
    pending: deque[Future[Encoded]] = deque()
    try:
        for start in every[::step]:
            pending.append(_threads(threads).submit(job, every[start : start + step]))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # The slide is closed after this, so no thread may still be reading it.
        wait([future for future in pending if not future.cancel()])
