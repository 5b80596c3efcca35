"""Time the reading of tiles on one core, without an encoder."""

import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wsimil.base.errors import SlideError
from wsimil.diagnostics.checks import Check
from wsimil.settings import Tiling, Tissue
from wsimil.slides.find import Source
from wsimil.slides.staging import open_source
from wsimil.slides.synthetic import draw_slide, write_slide
from wsimil.slides.tiles import tile_reader
from wsimil.tiling.layout import lay_tiles

_SYNTHETIC_SIZE = (2560, 2560)
_TILES_PER_READ = 16


@dataclass(frozen=True, kw_only=True)
class _Timing:
    seconds_per_tile: float
    kind: str


def check_reading(
    sources: Sequence[Source], seconds: float, tick: Callable[[], None]
) -> tuple[Check, float | None]:
    """Return the check, and the tiles a second. Without `sources`, a slide is drawn."""
    timings = []
    if sources:
        for source in sources:
            with suppress(Exception):  # only counted, since any error may name the slide
                timings.append(_time_slide(source, seconds / len(sources), tick))
        what = f"{len(timings)} of your slides"
    else:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "synthetic.tif")
            write_slide(path, draw_slide(_SYNTHETIC_SIZE, 0, lesion=True))
            timings.append(_time_slide(Source(path.stem, path), seconds, tick))
        what = "a synthetic slide"
    sentences, rate = [], None
    if timings:
        rate = len(timings) / sum(timing.seconds_per_tile for timing in timings)
        kinds = "; ".join(dict.fromkeys(timing.kind for timing in timings))
        sentences.append(f"{rate:,.0f} tiles/s on one core, from {what} ({kinds}).")
    if not sources:
        sentences.append("Real slides can be several times slower: give some to time them.")
    if unread := max(0, len(sources) - len(timings)):
        sentences.append(
            f"{unread} of the {len(sources)} slides tried cannot be read or have no tissue. "
            "`wsimil check` names them, with the cause."
        )
    detail = " ".join(sentences)
    return Check(name="reading", status="failed" if unread else "note", detail=detail), rate


def _time_slide(source: Source, seconds: float, tick: Callable[[], None]) -> _Timing:
    """Read the tissue's tiles once, from the first, until they or the time run out."""
    tiling = Tiling()
    with open_source(source, tick) as slide:
        mpp = slide.stated.resolve(source.path.name, source.table_mpp, None)
        layout = lay_tiles(slide, mpp, tiling, Tissue(), tick=tick)
        if not (total := len(layout.coords)):
            raise SlideError(f"{source.path.name} has no tissue.")
        with closing(tile_reader(slide, layout.coords, layout.edge, tiling.mpp / mpp)) as reader:
            pixels = np.zeros((_TILES_PER_READ, reader.px, reader.px, 3), np.uint8)
            done, start = 0, time.perf_counter()
            while done < total and (not done or time.perf_counter() < start + seconds):
                rows = range(done, min(total, done + _TILES_PER_READ))
                reader.read(rows, pixels[: len(rows)])
                done = rows.stop
            return _Timing(
                seconds_per_tile=(time.perf_counter() - start) / done,
                kind=f"{reader.name} reader, {mpp:.2g} µm per pixel",
            )
