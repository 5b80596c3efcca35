"""The part of embedding that runs in a reader process: decoding tiles, and judging their focus."""

import mmap
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wsimil.embedding.focus import blurred
from wsimil.slides.access import Tick
from wsimil.slides.reader import SlideReader
from wsimil.slides.tiles import level_reader, tile_reader
from wsimil.specs.geometry import Coords, Pixels

_GROUP_TILES = 16
"""Focus is judged after this many tiles, while they are in the processor's cache."""


@dataclass(frozen=True, kw_only=True)
class ReadPlan:
    """How a slide's tiles are read."""

    edge: int
    """In level-0 pixels."""
    level: int
    px: int
    """The edge in that level's pixels."""
    reader: str


class Piece(NamedTuple):
    """Consecutive tiles of a slide, whose pixels are at the start of the shared buffer."""

    rows: range
    dropped: dict[int, str]
    """The reason for each row that is left out."""


def plan_reading(slide: SlideReader, _: Tick, *, edge: int, downsample: float) -> ReadPlan:
    """Choose the level and the reader for tiles of level-0 `edge`."""
    with closing(tile_reader(slide, np.empty((0, 2), np.int64), edge, downsample)) as reader:
        return ReadPlan(edge=edge, level=reader.level, px=reader.px, reader=reader.name)


def tiles_in(buffer: mmap.mmap, count: int, px: int) -> Pixels:
    """Return a view of the first tiles in a buffer."""
    return np.ndarray((count, px, px, 3), np.uint8, buffer)


@dataclass(frozen=True, kw_only=True)
class Span:
    """Consecutive tiles for one reader, which decodes each stored tile under them once."""

    plan: ReadPlan
    first_row: int
    coords: Coords
    piece_tiles: int
    tile_um: float
    min_focus: float

    def read(self, slide: SlideReader, buffer: mmap.mmap) -> Generator[Piece, None, None]:
        """Fill the buffer with one piece after another."""
        plan, first, every = self.plan, self.first_row, range(len(self.coords))
        with closing(level_reader(slide, self.coords, plan.edge, plan.level)) as reader:
            for start in every[:: self.piece_tiles]:
                rows = every[start : start + self.piece_tiles]
                tiles, dropped = tiles_in(buffer, len(rows), plan.px), {}
                for at in range(0, len(rows), _GROUP_TILES):
                    group, out = rows[at : at + _GROUP_TILES], tiles[at : at + _GROUP_TILES]
                    corrupt = reader.read(group, out)
                    for index in blurred(out, self.tile_um, self.min_focus):
                        dropped[first + group[index]] = "blurred"
                    dropped |= {first + row: "corrupt" for row in corrupt}
                yield Piece(range(first + rows.start, first + rows.stop), dropped)
