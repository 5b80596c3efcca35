"""A low-power picture of part of a slide, from any reader."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from wsimil.slides.reader import CorruptPixelsError, SlideReader
from wsimil.specs.geometry import Frame, Mask, Pixels, coarsest_level

_BLOCK_PX = 2048
_WHITE = (255, 255, 255)
_Area = tuple[int, int, int, int]
"""Left, top, width and height, in a frame's pixels."""


def read_picture(
    slide: SlideReader, frame: Frame, tick: Callable[[], None] = lambda: None
) -> tuple[Pixels, Mask]:
    """Return the frame's pixels, on white, and which of them could not be decoded.

    It is read in blocks, so a slide without a pyramid needs no more memory than one with.
    """
    level = coarsest_level(slide.downsamples, frame.downsample, tolerance=1.25)
    shrink = frame.downsample / slide.downsamples[level]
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
        x0, y0 = (frame.to_level0((x, y)).round() / slide.downsamples[level]).tolist()
        exact = (0, 0, width * shrink, height * shrink)
        size = (math.ceil(exact[2]), math.ceil(exact[3]))
        try:
            block = slide.read((x0, y0), level, size, _WHITE)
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
