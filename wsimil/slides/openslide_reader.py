"""Slides that OpenSlide reads. Every native failure becomes a `SlideError` here."""

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from wsimil.base.errors import SlideError
from wsimil.slides import vms
from wsimil.slides.channels import not_colour
from wsimil.slides.reader import Colour, CorruptPixelsError, Level, SlideReader
from wsimil.slides.resolution import StatedResolution
from wsimil.slides.stored_tiles import StoredTiles
from wsimil.slides.tiff import focal_planes, require_colour, why_not_whole, why_unreadable
from wsimil.specs.geometry import Box, Pixels, Plane

_PLAIN_TIFFS = ("aperio", "generic-tiff")
"""Vendors whose levels are TIFF pages, with nothing to stitch or shift."""
_TIFFS = (*_PLAIN_TIFFS, "philips", "leica", "ventana")
_COMPARED_TILES = 3
_INTERPOLATION_ERROR = 5
"""Grey levels by which OpenSlide's interpolation, with its 7-bit weights, can differ from ours."""


@cache
def _decoded_tiles() -> openslide.OpenSlideCache:
    """One cache for the process, so that memory does not grow with the open slides."""
    return openslide.OpenSlideCache(128 * 2**20)


def _regions(properties: Mapping[str, str]) -> Iterator[Box]:
    for index in itertools.count():
        if (prefix := f"openslide.region[{index}].") + "x" not in properties:
            return
        yield Box(*(int(properties[prefix + name]) for name in Box._fields))


class OpenSlideReader(SlideReader):
    """A slide in one of OpenSlide's formats."""

    name = "openslide"

    def __init__(self, path: Path) -> None:
        self.path = path
        self._handle = self._open()
        self._properties = dict(self._handle.properties)
        self.stated = StatedResolution.of(self._properties)
        downsamples = self._handle.level_downsamples
        self.vendor = self._properties["openslide.vendor"]
        # OpenSlide takes a whole level-0 origin. At a downsample such as 4.0003, hardly any falls
        # on a pixel of the level, and it interpolates. Only in Leica's files does it round down.
        self.levels = [
            Level(size=size, downsample=step, exact=step.is_integer() or self.vendor == "leica")
            for size, step in zip(self._handle.level_dimensions, downsamples, strict=True)
        ]
        self._stored: dict[int, StoredTiles | None] = {}
        red, green, blue = bytes.fromhex(
            self._properties.get("openslide.background-color", "ffffff")
        )
        self.background = (red, green, blue)
        bounds = [self._properties.get(f"openslide.bounds-{name}") for name in Box._fields]
        width, height = self._handle.dimensions
        self.plane = Plane(
            width=width,
            height=height,
            bounds=Box(*(int(value or 0) for value in bounds)) if all(bounds) else None,
        )
        if self.vendor == "zeiss":
            self.scenes = list(_regions(self._properties))

    def _open(self) -> openslide.OpenSlide:
        try:
            handle = openslide.OpenSlide(self.path) if self.path.is_file() else None
        except openslide.OpenSlideError as error:
            raise SlideError(why_unreadable(self.path, str(error))) from None
        if handle is None:
            raise SlideError(f"{self.path} is not a file. Restore it, or correct the link.")
        handle.set_cache(_decoded_tiles())
        return handle

    def close(self) -> None:
        self._handle.close()

    def require_whole(self) -> None:
        if self.vendor in _TIFFS and (cause := why_not_whole(self.path)):
            raise SlideError(cause)
        if self.vendor in (*_TIFFS, "trestle") or self._is_ndpi():
            require_colour(self.path)
        if self._properties.get("zeiss.Information.Image.PixelType") == "Bgr48":
            raise not_colour(self.path.name, "3 channels of uint16")

    def _is_ndpi(self) -> bool:
        return self.vendor == "hamamatsu" and self.path.suffix.lower() not in vms.SUFFIXES

    def warnings(self) -> list[str]:
        planes = int(self._properties.get("hamamatsu.NoLayers", 1))
        if self._is_ndpi() or self.vendor == "leica":
            planes = focal_planes(self.path)
        if planes > 1:
            return [f"it is a z-stack of {planes} focal planes, and only the one at z = 0 is read"]
        if len(self.scenes) > 1:
            return [
                f"its {len(self.scenes)} scenes keep their places on the glass; QuPath opens each "
                "by itself, so annotations and overlays fit there only if it uses OpenSlide"
            ]
        return []

    def icc_profile(self) -> bytes | None:
        return self._handle._profile  # `color_profile` parses it, which is the caller's job

    def stored_tiles(self, level: int) -> StoredTiles | None:
        """Decode JPEG directly, which is faster, and any level that OpenSlide would interpolate."""
        if level not in self._stored:
            size, exact = self.levels[level].size, self.levels[level].exact
            stored = StoredTiles.find(self.path, size) if self.vendor in _PLAIN_TIFFS else None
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
            origin = np.divide(self._origin(corner, level), self.levels[level].downsample)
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
        x, y = (math.ceil(value * self.levels[level].downsample - 1e-6) for value in corner)
        return x, y

    def read(
        self,
        corner: tuple[float, float],
        level: int,
        size: tuple[int, int],
        background: Colour | None = None,
    ) -> Image.Image:
        origin = self._origin(corner, level)
        try:
            region = self._handle.read_region(origin, level, size)
        except openslide.OpenSlideError:
            # One bad tile poisons a handle for all threads. Reopen it to find the bad tile.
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
