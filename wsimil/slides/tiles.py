"""Reading many tiles fast. A tile is a level's own pixels, from the one nearest to its corner."""

import threading
from collections.abc import Iterator, Sequence

import numpy as np

from wsimil.base import limits
from wsimil.base.errors import SlideError
from wsimil.slides.reader import CorruptPixelsError, SlideReader
from wsimil.slides.stored_tiles import StoredTiles
from wsimil.specs.geometry import Coords, Pixels, coarsest_level

_BLOCK_PX = 4096


class TileReader:
    """Reads tiles through the slide's `read`. Those that lie side by side are read as one block."""

    def __init__(self, slide: SlideReader, coords: Coords, edge: int, level: int) -> None:
        """Prepare to read tiles of level-0 `edge`, at level-0 `coords`, from `level`."""
        self.slide, self.coords, self.level = slide, coords, level
        self.name = slide.name
        downsample = slide.levels[level].downsample
        self.px = round(edge / downsample)
        self.corners = (coords / downsample).round().astype(np.int64)

    def read(self, rows: range, out: Pixels) -> list[int]:
        """Fill `out`, (len(rows), px, px, 3), and return the rows that are corrupt."""
        runs = self._runs(rows)
        return [row for run in runs for row in self._read_run(run, out[run[0] - rows.start :])]

    def _runs(self, rows: range) -> Iterator[list[int]]:
        run: list[int] = []
        for row in rows:
            if run:
                across, down = self.corners[row] - self.corners[run[-1]]
                beside = down == 0 and 0 < across <= self.px + 1
                if not beside or (len(run) + 1) * self.px > _BLOCK_PX:
                    yield run
                    run = []
            run.append(row)
        yield run

    def _read_run(self, run: Sequence[int], out: Pixels) -> list[int]:
        lefts = self.corners[run, 0] - self.corners[run[0], 0]
        x, y = self.corners[run[0]].tolist()
        try:
            size = (int(lefts[-1]) + self.px, self.px)
            block = np.asarray(self.slide.read((x, y), self.level, size))
        except CorruptPixelsError:
            if len(run) == 1:
                out[0] = 255
                return list(run)
            return [bad for i, row in enumerate(run) for bad in self._read_run([row], out[i:])]
        for index, left in enumerate(lefts):
            out[index] = block[:, left : left + self.px]
        return []

    def close(self) -> None:
        """Release the reader's files."""


class DirectTileReader(TileReader):
    """Decodes each stored tile once, and keeps it until the last tile has been cut from it.

    Where a stored tile is absent or irregular, the slide's `read` decides what is there.
    """

    def __init__(self, slide: SlideReader, coords: Coords, edge: int, level: int) -> None:
        super().__init__(slide, coords, edge, level)
        stored = slide.stored_tiles(level)
        assert stored
        self._stored: StoredTiles = stored
        self.name = "jpeg" if stored.is_jpeg else "tiff"
        size, cell = slide.levels[level].size, (stored.tile_width, stored.tile_height)
        self._starts, self._ends = (
            self.corners.clip(0, size),
            (self.corners + self.px).clip(0, size),
        )
        self._first, self._last = self._starts // cell, (self._ends - 1) // cell
        self._uses = np.zeros(stored.offsets.shape, np.int32)
        for left, top, right, bottom in np.hstack([self._first, self._last]).tolist():
            self._uses[top : bottom + 1, left : right + 1] += 1
        self._held: dict[tuple[int, int], Pixels | None] = {}
        self._locks = [threading.Lock() for _ in range(251)]
        self._file, self._file_lock = slide.path.open("rb", buffering=0), threading.Lock()

    def _decode(self, row: int, column: int) -> Pixels | None:
        offset, length = self._stored.span(row, column)
        with self._file_lock:
            self._file.seek(offset)
            stored = self._file.read(length)
        return self._stored.decode(stored)

    def _take(self, row: int, column: int) -> Pixels | None:
        key = (row, column)
        with self._locks[hash(key) % len(self._locks)]:
            tile = self._held.pop(key) if key in self._held else self._decode(row, column)
            self._uses[key] -= 1
            if self._uses[key] > 0:
                self._held[key] = tile
        return tile

    def read(self, rows: range, out: Pixels) -> list[int]:
        return [row for row, tile in zip(rows, out, strict=True) if not self._cut(row, tile)]

    def _cut(self, index: int, out: Pixels) -> bool:
        """Fill `out` with one tile, and say whether it could be decoded."""
        (left, top), (right, bottom) = self._first[index].tolist(), self._last[index].tolist()
        cells = [(r, c) for r in range(top, bottom + 1) for c in range(left, right + 1)]
        decoded = {cell: tile for cell in cells if (tile := self._take(*cell)) is not None}
        x, y = self.corners[index].tolist()
        (x_start, y_start), (x_end, y_end) = (
            self._starts[index].tolist(),
            self._ends[index].tolist(),
        )
        if len(decoded) < len(cells):
            if self._read_run([index], out[None]):
                return False
            if self.slide.levels[self.level].exact:
                return True
        elif (x_end - x_start, y_end - y_start) != (self.px, self.px):
            out[:] = self.slide.background
        width, height = self._stored.tile_width, self._stored.tile_height
        for (row, column), tile in decoded.items():
            y0, y1 = max(y_start, row * height), min(y_end, (row + 1) * height)
            x0, x1 = max(x_start, column * width), min(x_end, (column + 1) * width)
            if x0 < x1 and y0 < y1:
                part = tile[y0 % height :, x0 % width :][: y1 - y0, : x1 - x0]
                out[y0 - y : y1 - y, x0 - x : x1 - x] = part
        return True

    def close(self) -> None:
        self._file.close()


def tile_level(slide: SlideReader, edge: int, downsample: float) -> int:
    """Return the coarsest level that is fine enough, and whose own pixels can be read."""
    wanted = level = coarsest_level(slide.downsamples, downsample)
    while not (slide.levels[level].exact or slide.stored_tiles(level)):
        level -= 1
    if (px := round(edge / slide.levels[level].downsample)) > limits.TILE_READ_PX:
        remedy = (
            "Use smaller tiles, or give the slide a pyramid."
            if level == wanted
            else "Its coarser levels cannot be read without blurring. "
            "Use smaller tiles, or convert it to a pyramidal TIFF."
        )
        raise SlideError(
            f"{slide.path.name}: a tile would be read as {px:,} pixels a side, over the "
            f"limit of {limits.TILE_READ_PX:,}. {remedy}"
        )
    return level


def tile_reader(slide: SlideReader, coords: Coords, edge: int, downsample: float) -> TileReader:
    """Return the fastest reader that is right for this slide."""
    slide.require_whole()
    return level_reader(slide, coords, edge, tile_level(slide, edge, downsample))


def level_reader(slide: SlideReader, coords: Coords, edge: int, level: int) -> TileReader:
    """Return the fastest reader for a level that `tile_level` has chosen."""
    kind = DirectTileReader if slide.stored_tiles(level) else TileReader
    return kind(slide, coords, edge, level)
