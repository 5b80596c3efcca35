"""One slide, through OpenSlide. Every native failure becomes a `SlideError` here.

Label and macro images can identify a patient, and nothing in wsimil reads them.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import openslide
from PIL import Image

from wsimil import limits
from wsimil.errors import SlideError
from wsimil.geometry import Box, Frame, Mask, Pixels, Plane, coarsest_level
from wsimil.slides.stored_tiles import StoredTiles
from wsimil.slides.tiff import focal_planes, why_not_whole, why_unreadable

_BLOCK_PX = 2048
_WHITE = (255, 255, 255)
_PLAIN_TIFFS = ("aperio", "generic-tiff")
"""Vendors whose levels are TIFF pages, with nothing to stitch or shift."""
_TIFFS = (*_PLAIN_TIFFS, "philips", "leica", "ventana")
_COMPARED_TILES = 3
_INTERPOLATION_ERROR = 5
"""Grey levels by which OpenSlide's interpolation, with its 7-bit weights, can differ from ours."""
_Area = tuple[int, int, int, int]
"""Left, top, width and height, in a frame's pixels."""


class CorruptPixelsError(SlideError):
    """A part of a slide cannot be decoded."""


@dataclass(frozen=True, kw_only=True)
class Level:
    """One level of a slide's pyramid."""

    size: tuple[int, int]
    downsample: float
    exact: bool
    """Whether `read` gives its own pixels, without interpolation. True at least for level 0."""


@cache
def _decoded_tiles() -> openslide.OpenSlideCache:
    """One cache for the process, so that memory does not grow with the open slides."""
    return openslide.OpenSlideCache(128 * 2**20)


class Slide:
    """An open slide. Reading is safe from several threads."""

    name = "openslide"

    def __init__(self, path: Path) -> None:
        self.path = path
        self._handle = self._open()
        self.properties = dict(self._handle.properties)
        self.downsamples = self._handle.level_downsamples
        self._vendor = self.properties["openslide.vendor"]
        # OpenSlide takes a whole level-0 origin. At a downsample such as 4.0003, hardly any falls
        # on a pixel of the level, and it interpolates. Only in Leica's files does it round down.
        self.levels = [
            Level(size=size, downsample=step, exact=step.is_integer() or self._vendor == "leica")
            for size, step in zip(self._handle.level_dimensions, self.downsamples, strict=True)
        ]
        self._stored: dict[int, StoredTiles | None] = {}
        red, green, blue = bytes.fromhex(
            self.properties.get("openslide.background-color", "ffffff")
        )
        self.background = (red, green, blue)
        bounds = [self.properties.get(f"openslide.bounds-{name}") for name in Box._fields]
        width, height = self._handle.dimensions
        self.plane = Plane(
            width=width,
            height=height,
            bounds=Box(*(int(value or 0) for value in bounds)) if all(bounds) else None,
        )
        if max(width, height) > limits.SLIDE_EDGE_PX:
            raise SlideError(
                f"{path.name} is {width:,} × {height:,} pixels, over the limit of "
                f"{limits.SLIDE_EDGE_PX:,} a side. Its header may be damaged: export it again."
            )

    def _open(self) -> openslide.OpenSlide:
        try:
            handle = openslide.OpenSlide(self.path) if self.path.is_file() else None
        except openslide.OpenSlideError as error:
            raise SlideError(why_unreadable(self.path, str(error))) from None
        if handle is None:
            raise SlideError(f"{self.path} is not a file. Restore it, or correct the link.")
        handle.set_cache(_decoded_tiles())
        return handle

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._handle.close()

    def require_whole(self) -> None:
        """Refuse a file that is cut short, or of whose images only one would be read."""
        if self._vendor in _TIFFS and (cause := why_not_whole(self.path)):
            raise SlideError(cause)

    def warnings(self) -> list[str]:
        """Name what the file holds that is not read."""
        planes = int(self.properties.get("hamamatsu.NoLayers", 1))
        is_ndpi = self._vendor == "hamamatsu" and "hamamatsu.NoLayers" not in self.properties
        if is_ndpi or self._vendor == "leica":
            planes = focal_planes(self.path)
        if planes > 1:
            return [f"it is a z-stack of {planes} focal planes, and only the one at z = 0 is read"]
        return []

    def stored_tiles(self, level: int) -> StoredTiles | None:
        """Return a level's stored tiles, if it is right and worthwhile to decode them directly."""
        if level not in self._stored:
            size, exact = self.levels[level].size, self.levels[level].exact
            stored = StoredTiles.find(self.path, size) if self._vendor in _PLAIN_TIFFS else None
            usable = stored and (stored.is_jpeg or not exact) and self._agrees(stored, level)
            self._stored[level] = stored if usable else None
        return self._stored[level]

    def _agrees(self, stored: StoredTiles, level: int) -> bool:
        """Compare the fullest stored tiles, which show wrong colours best, with OpenSlide's."""
        width, height = self.levels[level].size
        results = []
        with self.path.open("rb") as file:
            for index in np.argsort(stored.lengths, axis=None)[-_COMPARED_TILES:]:
                row, column = divmod(int(index), stored.lengths.shape[1])
                offset, length = stored.span(row, column)
                file.seek(offset)
                x, y = column * stored.tile_width, row * stored.tile_height
                tile = stored.decode(file.read(length))
                if tile is not None and min(width - x, height - y) > 1:
                    results.append(self._shows(tile[: height - y, : width - x], (x, y), level))
        return bool(results) and all(results)

    def _shows(self, tile: Pixels, corner: tuple[int, int], level: int) -> bool:
        """Say whether OpenSlide has this tile here, allowing for its interpolation."""
        expected, tolerance = tile.astype(np.float32), 0
        if not self.levels[level].exact:
            origin = np.divide(self._origin(corner, level), self.downsamples[level])
            right, down = origin - corner
            expected = expected[:, :-1] * (1 - right) + expected[:, 1:] * right
            expected = expected[:-1] * (1 - down) + expected[1:] * down
            tolerance = _INTERPOLATION_ERROR
        try:
            found = self.read(corner, level, (expected.shape[1], expected.shape[0]))
        except CorruptPixelsError:
            return False
        return bool(np.abs(expected - np.asarray(found)).max() <= tolerance)

    def _origin(self, corner: tuple[float, float], level: int) -> tuple[int, int]:
        """Return the first whole level-0 position at or after a position in a level."""
        x, y = (math.ceil(value * self.downsamples[level] - 1e-6) for value in corner)
        return x, y

    def read(
        self,
        corner: tuple[float, float],
        level: int,
        size: tuple[int, int],
        background: tuple[int, int, int] | None = None,
    ) -> Image.Image:
        """Read a region, whose `corner` and `size` are in the level's pixels."""
        origin = self._origin(corner, level)
        try:
            region = self._handle.read_region(origin, level, size)
        except openslide.OpenSlideError:
            # One bad tile poisons a handle for all threads. Only a fresh one tells whose it was.
            fresh = self._open()
            try:
                region = fresh.read_region(origin, level, size)
            except openslide.OpenSlideError as error:
                raise CorruptPixelsError(
                    f"{self.path.name} cannot be decoded at {origin} ({error}). "
                    "It is damaged or half copied: copy or scan it again."
                ) from None
            self._handle = fresh
        if region.getchannel("A").getextrema() == (255, 255):
            return region.convert("RGB")
        laid = Image.new("RGB", size, background or self.background)
        laid.paste(region, mask=region)
        return laid

    def picture(self, frame: Frame, tick: Callable[[], None] = lambda: None) -> tuple[Pixels, Mask]:
        """Return the frame's pixels, on white, and which of them could not be decoded.

        It is read in blocks, so a slide without a pyramid needs no more memory than one with.
        """
        level = coarsest_level(self.downsamples, frame.downsample, tolerance=1.25)
        shrink = frame.downsample / self.downsamples[level]
        pixels = np.full((frame.height, frame.width, 3), 255, np.uint8)
        corrupt = np.zeros(pixels.shape[:2], bool)

        def blocks(area: _Area, source_px: int) -> list[_Area]:
            left, top, width, height = area
            step = max(1, int(source_px / shrink))
            return [
                (left + x, top + y, min(step, width - x), min(step, height - y))
                for y in range(0, height, step)
                for x in range(0, width, step)
            ]

        def fill(area: _Area) -> bool:
            """Say whether the area could be decoded."""
            x, y, width, height = area
            x0, y0 = (frame.to_level0((x, y)).round() / self.downsamples[level]).tolist()
            exact = (0, 0, width * shrink, height * shrink)
            size = (math.ceil(exact[2]), math.ceil(exact[3]))
            try:
                block = self.read((x0, y0), level, size, _WHITE)
            except CorruptPixelsError:
                return False
            small = block.resize((width, height), Image.Resampling.BOX, exact)
            pixels[y : y + height, x : x + width] = np.asarray(small)
            return True

        large = blocks((0, 0, frame.width, frame.height), _BLOCK_PX)
        with ThreadPoolExecutor(2) as threads:
            for area, decoded in zip(large, threads.map(fill, large), strict=True):
                tick()
                for part in [] if decoded else blocks(area, _BLOCK_PX // 8):
                    x, y, width, height = part
                    corrupt[y : y + height, x : x + width] = not fill(part)
                    tick()
        return pixels, corrupt
