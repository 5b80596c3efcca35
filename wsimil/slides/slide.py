"""One slide, through OpenSlide. Every native failure becomes a `SlideError` here.

Label and macro images can identify a patient, and nothing in wsimil reads them.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import openslide
from PIL import Image

from wsimil import limits
from wsimil.errors import SlideError
from wsimil.geometry import Box, Frame, Mask, Pixels, Plane, coarsest_level
from wsimil.slides.tiff import why_unreadable

_BLOCK_PX = 2048
_WHITE = "#ffffff"
_Area = tuple[int, int, int, int]
"""Left, top, width and height, in a frame's pixels."""


class CorruptPixelsError(SlideError):
    """A part of a slide cannot be decoded."""


@cache
def _decoded_tiles() -> openslide.OpenSlideCache:
    """One cache for the process, so that memory does not grow with the open slides."""
    return openslide.OpenSlideCache(128 * 2**20)


class Slide:
    """An open slide. Reading is safe from several threads."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._handle = self._open()
        self.properties = dict(self._handle.properties)
        self.downsamples = self._handle.level_downsamples
        self.level_sizes = self._handle.level_dimensions
        self.background = "#" + self.properties.get("openslide.background-color", "ffffff")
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
            raise SlideError(f"{self.path} is not a file. Restore it, or mend the link.")
        handle.set_cache(_decoded_tiles())
        return handle

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._handle.close()

    def read(
        self, origin: tuple[int, int], level: int, size: tuple[int, int], on: str | None = None
    ) -> Image.Image:
        """Read `size` pixels of `level` from a level-0 `origin`, laid on the background colour."""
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
        laid = Image.new("RGB", size, on or self.background)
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
            x0, y0 = frame.to_level0((x, y)).round().astype(int).tolist()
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
