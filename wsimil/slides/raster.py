"""One level of one image, as a grid of chunks that are decoded separately."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from PIL import Image

from wsimil.base import limits
from wsimil.base.errors import SlideError
from wsimil.slides.reader import CorruptPixelsError
from wsimil.specs.geometry import Pixels

_CACHE_BYTES = 96 * 2**20


@dataclass(frozen=True, kw_only=True, eq=False)
class Raster:
    """A level's size, and how to decode its chunks."""

    size: tuple[int, int]
    chunk: tuple[int, int]
    load: Callable[[int, int], Pixels | None]
    """Decodes the chunk at a row and column, as RGB or RGBA. None is one that was not scanned."""

    def downsample_of(self, base: "Raster") -> float | None:
        """Return how many times smaller than `base` it is, or None if its shape is another.

        Writers round a level's size, so a power of two or a whole number that explains it is true.
        """
        (width, height), (full_width, full_height) = self.size, base.size
        ratio = max(base.size) / max(self.size)
        for value in (2 ** max(0, round(math.log2(ratio))), max(1, round(ratio)), ratio):
            if abs(full_width / value - width) < 1.5 and abs(full_height / value - height) < 1.5:
                return float(value)
        return None


def require_readable_grid(file: str, *, chunk_px: int, chunks: int = 1) -> None:
    """Refuse a level whose chunks are too large to decode, or too many to list."""
    if chunk_px > limits.PICTURE_PX:
        cause = f"{chunk_px:,} pixels in one piece, over the limit of {limits.PICTURE_PX:,}"
    elif chunks > limits.CHUNKS_A_LEVEL:
        cause = f"a level in {chunks:,} pieces, over the limit of {limits.CHUNKS_A_LEVEL:,}"
    else:
        return
    raise SlideError(
        f"{file} stores {cause}. Convert it to a tiled, pyramidal TIFF, for example with "
        "`vips tiffsave`."
    )


class Chunks:
    """Reads regions of a file's rasters, and keeps the chunks that it decoded last."""

    def __init__(self, file: str, rasters: list[Raster]) -> None:
        chunk_px = max(math.prod(raster.chunk) for raster in rasters)
        require_readable_grid(file, chunk_px=chunk_px)
        self.chunk = lru_cache(max(1, _CACHE_BYTES // (3 * chunk_px)))(partial(_decode, file))

    def paste(self, raster: Raster, corner: tuple[int, int], out: Pixels) -> None:
        """Copy the part of a raster that lies in `out`, whose corner is in the raster's pixels."""
        (x, y), (width, height) = corner, raster.chunk
        right, bottom = min(x + out.shape[1], raster.size[0]), min(y + len(out), raster.size[1])
        if max(x, 0) >= right or max(y, 0) >= bottom:
            return
        for top in range(max(y, 0) // height * height, bottom, height):
            for left in range(max(x, 0) // width * width, right, width):
                if (chunk := self.chunk(raster, top // height, left // width)) is None:
                    continue
                y0, y1 = max(y, top), min(bottom, top + height)
                x0, x1 = max(x, left), min(right, left + width)
                part = chunk[y0 - top : y1 - top, x0 - left : x1 - left]
                _lay(part, out[y0 - y : y1 - y, x0 - x : x1 - x])

    def reduced(
        self, raster: Raster, corner: tuple[float, float], size: tuple[int, int], factor: float
    ) -> Pixels:
        """Return a region on white. Its corner and size are in pixels `factor` times as large."""
        whole = np.full((round(size[1] * factor), round(size[0] * factor), 3), 255, np.uint8)
        self.paste(raster, (round(corner[0] * factor), round(corner[1] * factor)), whole)
        return np.asarray(Image.fromarray(whole).resize(size, Image.Resampling.BOX))


def first_line(error: Exception) -> str:
    """Return the start of a library's message."""
    return str(error).partition("\n")[0] or type(error).__name__


def _decode(file: str, raster: Raster, row: int, column: int) -> Pixels | None:
    (width, height), x, y = raster.chunk, column * raster.chunk[0], row * raster.chunk[1]
    try:
        chunk = raster.load(row, column)
        if chunk is not None and (
            len(chunk) < min(height, raster.size[1] - y)
            or chunk.shape[1] < min(width, raster.size[0] - x)
        ):
            raise ValueError("a stored tile is too small")
    except (SlideError, MemoryError):
        raise
    except Exception as error:  # each codec has errors of its own
        raise CorruptPixelsError(
            f"{file} cannot be decoded at {(x, y)} ({first_line(error)}). "
            "It is damaged or half copied: copy or scan it again."
        ) from None
    return chunk


def _lay(part: Pixels, target: Pixels) -> None:
    if part.shape[2] == 3:
        target[:] = part
    else:
        laid, layer = Image.fromarray(target), Image.fromarray(part)
        laid.paste(layer, mask=layer)
        target[:] = np.asarray(laid)
