"""Take a slide's tiles through the reader processes and the encoder, and put them back in order."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue

from wsimil.embedding.batches import Encoded, Prepared, Results, batcher_for
from wsimil.embedding.colour_table import FittedColours
from wsimil.embedding.engines import Loaded
from wsimil.embedding.pixel_sample import PixelSample
from wsimil.embedding.reading import ReadPlan, Span, tiles_in
from wsimil.embedding.timing import Clock
from wsimil.slides.reader_pool import ReaderPool
from wsimil.slides.reader_process import ReaderProcess, SlideFile
from wsimil.specs.geometry import Coords

_PIECE_BYTES = 2**25
_SPAN_PIECES = 16
"""Long spans decode few stored tiles twice, and short ones spread a slide over more readers."""
_SPARE_SPANS = 2
_FLUSH_SECONDS = 1.0
"""How long a slide's last tiles wait for a slower slide to fill their batch."""


@dataclass(frozen=True, kw_only=True)
class SlideTiles:
    """The tiles to encode."""

    file: SlideFile
    plan: ReadPlan
    coords: Coords
    tile_um: float
    min_focus: float
    colours: FittedColours = field(default_factory=FittedColours)


class FeatureStream:
    """One pass over a slide. Each tile is read once, whatever the number of engines."""

    def __init__(self, tiles: SlideTiles, engines: Sequence[Loaded], readers: ReaderPool) -> None:
        self._tiles, self._engines, self._readers = tiles, engines, readers
        self._batcher = batcher_for(engines)
        fitting = _PIECE_BYTES // (3 * tiles.plan.px**2)
        self._piece_tiles = max(1, min(engines[0].job_tiles, fitting))
        self._span_tiles = _SPAN_PIECES * self._piece_tiles
        self._results: Results = SimpleQueue()
        self._dropped: dict[int, str] = {}
        self._reading: list[Future[None]] = []
        self._submitted_rows = 0
        self._closed = False
        self.sample = PixelSample(len(tiles.coords))

    def parts(
        self, clock: Clock, progress: Callable[[int], None]
    ) -> Generator[tuple[Encoded, dict[int, str]], None, None]:
        """Yield features in the order of the rows, with the reason for each row that is left out.

        `progress` is given the number of tiles whenever some are encoded, in order or not.
        """
        early: dict[int, Encoded] = {}
        row = 0
        try:
            while row < len(self._tiles.coords):
                self._read_ahead_of(row)
                arrived = self._receive(clock)
                early[arrived.rows.start] = arrived
                progress(len(arrived.rows))
                while part := early.pop(row, None):
                    yield part, {r: self._dropped.pop(r) for r in part.rows if r in self._dropped}
                    row = part.rows.stop
        finally:
            self._close()

    def _close(self) -> None:
        """Stop reading. A reader that is in a span leaves it after the current piece."""
        self._closed = True
        for future in self._reading:
            future.cancel()

    def _read_ahead_of(self, row: int) -> None:
        """Queue spans for the readers. The limit bounds the features that wait for earlier rows."""
        tiles, ahead = self._tiles, (self._readers.size + _SPARE_SPANS) * self._span_tiles
        while (first := self._submitted_rows) < min(len(tiles.coords), row + ahead):
            self._submitted_rows += self._span_tiles
            span = Span(
                plan=tiles.plan,
                first_row=first,
                coords=tiles.coords[first : self._submitted_rows],
                piece_tiles=self._piece_tiles,
                tile_um=tiles.tile_um,
                min_focus=tiles.min_focus,
            )
            self._batcher.begin_span()
            future = self._readers.submit(tiles.file, partial(self._read, span))
            future.add_done_callback(self._end_span)
            self._reading = [*(each for each in self._reading if not each.done()), future]

    def _read(self, span: Span, reader: ReaderProcess) -> None:
        """Runs in one of the pool's threads."""
        pieces = reader.iterate(span.read)
        while not self._closed:
            clock = Clock()
            with clock.step("reading"):
                if (piece := next(pieces, None)) is None:
                    return
            self._dropped.update(piece.dropped)
            pixels = tiles_in(reader.buffer, len(piece.rows), span.plan.px)
            self.sample.add(piece.rows, pixels)
            table = self._tiles.colours.table
            inputs = [loaded.engine.prepare(pixels, clock, table) for loaded in self._engines]
            with clock.step("waiting"):
                self._batcher.add(Prepared(rows=piece.rows, inputs=inputs, results=self._results))
            self._results.put(clock)

    def _end_span(self, future: Future[None]) -> None:
        if not future.cancelled() and (error := future.exception()):
            self._results.put(error)
            self._close()  # at once, or the next reader would crash or hang on this slide too
        self._batcher.end_span()

    def _receive(self, clock: Clock) -> Encoded:
        while True:
            try:
                result = self._results.get(timeout=_FLUSH_SECONDS)
            except Empty:
                if all(future.done() for future in self._reading):
                    self._batcher.flush(self._results)
                continue
            if isinstance(result, Encoded):
                return result
            if isinstance(result, BaseException):
                raise result
            clock.update(result)
