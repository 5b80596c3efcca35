"""Reading many tiles fast. Both readers give the reference pixels, before their resize."""

import threading
from collections.abc import Iterator, Sequence

import numpy as np

from wsimil import limits
from wsimil.errors import SlideError
from wsimil.geometry import Coords, Pixels, coarsest_level
from wsimil.slides.slide import CorruptPixelsError, Slide
from wsimil.slides.tiff import JpegLevel

_BLOCK_PX = 4096


class OpenSlideReader:
    """Reads tiles that lie side by side as one block."""

    name = "openslide"

    def __init__(self, slide: Slide, coords: Coords, edge: int, downsample: float) -> None:
        """Prepare to read tiles of level-0 `edge` from the level that suits `downsample`."""
        self.slide, self.coords = slide, coords
        self.level = coarsest_level(slide.downsamples, downsample)
        self.px = round(edge / slide.downsamples[self.level])
        if self.px > limits.TILE_READ_PX:
            raise SlideError(
                f"{slide.path.name}: a tile would be read as {self.px:,} pixels a side, over the "
                f"limit of {limits.TILE_READ_PX:,}. Use smaller tiles, or give the slide a pyramid."
            )
        # OpenSlide interpolates an origin between a level's pixels. A tile cut from a block or
        # from stored tiles would then differ from the reference, so such tiles are read singly.
        exact = coords / slide.downsamples[self.level]
        self.aligned = bool((exact == exact.round()).all())
        self.corners = exact.round().astype(np.int64)

    def read(self, rows: range, out: Pixels) -> list[int]:
        """Fill `out`, (len(rows), px, px, 3), and return the rows that are corrupt."""
        runs = self._runs(rows)
        return [row for run in runs for row in self._read_run(run, out[run[0] - rows.start :])]

    def _runs(self, rows: range) -> Iterator[list[int]]:
        run: list[int] = []
        for row in rows:
            if run:
                across, down = self.corners[row] - self.corners[run[-1]]
                beside = self.aligned and down == 0 and 0 < across <= self.px + 1
                if not beside or (len(run) + 1) * self.px > _BLOCK_PX:
                    yield run
                    run = []
            run.append(row)
        yield run

    def _read_run(self, run: Sequence[int], out: Pixels) -> list[int]:
        lefts = self.corners[run, 0] - self.corners[run[0], 0]
        x, y = self.coords[run[0]].tolist()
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


class JpegReader(OpenSlideReader):
    """Decodes each stored JPEG tile once, and keeps it until the last tile has been cut from it.

    A tile that touches an absent or irregular stored tile is left to OpenSlide.
    """

    name = "jpeg"

    def prepare(self) -> bool:
        """Say whether this reader gives OpenSlide's pixels for the slide. If so, it is ready."""
        vendor = self.slide.properties["openslide.vendor"]
        if vendor not in ("aperio", "generic-tiff") or not self.aligned:
            return False
        self._size = self.slide.level_sizes[self.level]
        stored = JpegLevel.find(self.slide.path, self._size)
        if stored is None or (self.corners < 0).any() or (self.corners >= self._size).any():
            return False
        self._stored = stored
        cell = (stored.tile_width, stored.tile_height)
        self._first = self.corners // cell
        self._last = (np.minimum(self.corners + self.px, self._size) - 1) // cell
        self._uses = np.zeros(stored.offsets.shape, np.int32)
        for (left, top), (right, bottom) in zip(self._first, self._last, strict=True):
            self._uses[top : bottom + 1, left : right + 1] += 1
        self._held: dict[tuple[int, int], Pixels | None] = {}
        self._locks = [threading.Lock() for _ in range(251)]
        self._file, self._file_lock = self.slide.path.open("rb", buffering=0), threading.Lock()
        if not (agrees := self._agrees()):
            self.close()
        return agrees

    def _agrees(self) -> bool:
        """Compare the fullest stored tiles, which show wrong colours best, with OpenSlide's."""
        weight = self._stored.lengths * (self._uses > 0)
        compared = 0
        for index in np.argsort(weight, axis=None)[-3:]:
            row, column = divmod(int(index), weight.shape[1])
            if (tile := self._decode(row, column)) is None:
                continue
            x, y = column * self._stored.tile_width, row * self._stored.tile_height
            tile = tile[: self._size[1] - y, : self._size[0] - x]
            scale = self.slide.downsamples[self.level]
            try:
                origin = (round(x * scale), round(y * scale))
                theirs = self.slide.read(origin, self.level, (tile.shape[1], tile.shape[0]))
            except CorruptPixelsError:
                return False
            if not np.array_equal(tile, np.asarray(theirs)):
                return False
            compared += 1
        return compared > 0

    def _decode(self, row: int, column: int) -> Pixels | None:
        length = int(self._stored.lengths[row, column])
        if length > 16 * self._stored.tile_width * self._stored.tile_height + 4096:
            return None
        with self._file_lock:
            self._file.seek(int(self._stored.offsets[row, column]))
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
        irregular = [row for row, tile in zip(rows, out, strict=True) if not self._cut(row, tile)]
        return [bad for row in irregular for bad in self._read_run([row], out[row - rows.start :])]

    def _cut(self, index: int, out: Pixels) -> bool:
        x, y = self.corners[index].tolist()
        x_end, y_end = min(x + self.px, self._size[0]), min(y + self.px, self._size[1])
        if (x_end - x, y_end - y) != (self.px, self.px):
            out[:] = tuple(bytes.fromhex(self.slide.background[1:]))
        (left, top), (right, bottom) = self._first[index].tolist(), self._last[index].tolist()
        width, height = self._stored.tile_width, self._stored.tile_height
        whole = True
        for row in range(top, bottom + 1):
            y0, y1 = max(y, row * height), min(y_end, (row + 1) * height)
            for column in range(left, right + 1):
                x0, x1 = max(x, column * width), min(x_end, (column + 1) * width)
                if (tile := self._take(row, column)) is None:
                    whole = False
                    continue
                part = tile[y0 % height :, x0 % width :][: y1 - y0, : x1 - x0]
                out[y0 - y : y1 - y, x0 - x : x1 - x] = part
        return whole

    def close(self) -> None:
        self._file.close()


def tile_reader(slide: Slide, coords: Coords, edge: int, downsample: float) -> OpenSlideReader:
    """Return the fastest reader that is right for this slide."""
    direct = JpegReader(slide, coords, edge, downsample)
    return direct if direct.prepare() else OpenSlideReader(slide, coords, edge, downsample)
