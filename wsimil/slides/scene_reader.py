"""Read a slide from chunks of pixels. The readers that do not use OpenSlide build on this."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from wsimil import limits
from wsimil.errors import SlideError
from wsimil.geometry import Pixels, Plane
from wsimil.slides.reader import Colour, CorruptPixelsError, Level, SlideReader
from wsimil.slides.scenes import Raster, Scene, choose_scans

_CACHE_BYTES = 96 * 2**20
_SCENE_STEP = 1024
"""Scenes start at multiples of this, so on whole pixels of their levels, and this far apart."""


@contextmanager
def opening(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a library raises for a bad file into a `SlideError`."""
    try:
        yield
    except SlideError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise SlideError(
            f"{path} cannot be read ({error.strerror or 'a part is missing'}). "
            "Restore it, or correct its link or permissions."
        ) from None
    except Exception as error:
        raise SlideError(
            f"{path.name} cannot be opened as {kind} ({_first_line(error)}). "
            "It may be half copied: copy or export it again."
        ) from None


class SceneReader(SlideReader):
    """A file's scans, side by side on one plane. The first has its corner at (0, 0)."""

    background: Colour = (255, 255, 255)

    def __init__(self, path: Path, images: Sequence[Scene]) -> None:
        self.path = path
        self.scans, self._warnings = choose_scans(path.name, images)
        self.stated = self.scans[0].stated
        self._pyramids = [scan.pyramid() for scan in self.scans]
        self._lefts = [0]
        for scan in self.scans[:-1]:
            self._lefts.append(
                self._lefts[-1] + (-(-scan.size[0] // _SCENE_STEP) + 1) * _SCENE_STEP
            )
        self.plane = Plane(
            width=self._lefts[-1] + self.scans[-1].size[0],
            height=max(scan.size[1] for scan in self.scans),
        )
        self.levels = [self._level(step) for step in max(self._pyramids, key=len)]
        chunk_px = max(math.prod(r.chunk) for levels in self._pyramids for r in levels.values())
        if chunk_px > limits.PICTURE_PX:
            raise SlideError(
                f"{path.name} stores {chunk_px:,} pixels in one piece, over the limit of "
                f"{limits.PICTURE_PX:,}. Convert it to a tiled, pyramidal TIFF, for example with "
                "`vips tiffsave`."
            )
        self._chunk = lru_cache(max(1, _CACHE_BYTES // (3 * chunk_px)))(partial(_decode, path.name))

    def _level(self, downsample: float) -> Level:
        if len(self._pyramids) == 1:
            return Level(size=self._pyramids[0][downsample].size, downsample=downsample)
        width, height = (math.ceil(edge / downsample) for edge in self.plane.whole[2:])
        exact = all(downsample in pyramid for pyramid in self._pyramids)
        return Level(size=(width, height), downsample=downsample, exact=exact)

    def close(self) -> None:
        self._chunk.cache_clear()

    def require_whole(self) -> None:
        if (planes := max(scan.planes for scan in self.scans)) > 1:
            raise SlideError(
                f"{self.path.name} holds {planes} focal planes (a z-stack) or time points, and "
                "wsimil reads one. Save the sharpest as a file of its own, for example with "
                "QuPath or `bfconvert -z`."
            )

    def warnings(self) -> list[str]:
        if len(self.scans) == 1:
            return list(self._warnings)
        lefts = ", ".join(map(str, self._lefts))
        return [
            f"its {len(self.scans)} scenes are laid side by side, at x = {lefts}; QuPath opens "
            "each by itself, so annotations and overlays there fit only the first",
            *self._warnings,
        ]

    def read(
        self,
        corner: tuple[float, float],
        level: int,
        size: tuple[int, int],
        background: Colour | None = None,
    ) -> Image.Image:
        downsample, colour = self.levels[level].downsample, background or self.background
        out = np.full((size[1], 3 * size[0]), colour * size[0], np.uint8).reshape(size[1], -1, 3)
        for left, pyramid in zip(self._lefts, self._pyramids, strict=True):
            x, y = round(corner[0]) - round(left / downsample), round(corner[1])
            if raster := pyramid.get(downsample):
                self._paste(raster, (x, y), out)
            else:
                finer = max(step for step in pyramid if step < downsample)
                self._paste_reduced(pyramid[finer], (x, y), out, factor=downsample / finer)
        return Image.fromarray(out)

    def _paste(self, raster: Raster, corner: tuple[int, int], out: Pixels) -> None:
        """Copy the part of a raster that lies in `out`, whose corner is in the raster's pixels."""
        (x, y), (width, height) = corner, raster.chunk
        right, bottom = min(x + out.shape[1], raster.size[0]), min(y + len(out), raster.size[1])
        if max(x, 0) >= right or max(y, 0) >= bottom:
            return
        for top in range(max(y, 0) // height * height, bottom, height):
            for left in range(max(x, 0) // width * width, right, width):
                if (chunk := self._chunk(raster, top // height, left // width)) is None:
                    continue
                y0, y1 = max(y, top), min(bottom, top + height)
                x0, x1 = max(x, left), min(right, left + width)
                part = chunk[y0 - top : y1 - top, x0 - left : x1 - left]
                _lay(part, out[y0 - y : y1 - y, x0 - x : x1 - x])

    def _paste_reduced(
        self, raster: Raster, corner: tuple[int, int], out: Pixels, *, factor: float
    ) -> None:
        """Stand in for a level that a scene lacks, a band of a finer level at a time."""
        (x, y), (width, height) = corner, (int(edge / factor) for edge in raster.size)
        left, right = max(x, 0), min(x + out.shape[1], width)
        bottom, step = min(y + len(out), height), max(1, int(512 / factor))
        for top in range(max(y, 0), bottom, step) if left < right else ():
            target = out[top - y : min(top + step, bottom) - y, left - x : right - x]
            rows, columns = target.shape[:2]
            band = np.full((round(rows * factor), round(columns * factor), 3), 255, np.uint8)
            self._paste(raster, (round(left * factor), round(top * factor)), band)
            small = Image.fromarray(band).resize((columns, rows), Image.Resampling.BOX)
            target[:] = np.asarray(small)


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
            f"{file} cannot be decoded at {(x, y)} ({_first_line(error)}). "
            "It is damaged or half copied: copy or scan it again."
        ) from None
    return chunk


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


def _lay(part: Pixels, target: Pixels) -> None:
    if part.shape[2] == 3:
        target[:] = part
    else:
        laid, layer = Image.fromarray(target), Image.fromarray(part)
        laid.paste(layer, mask=layer)
        target[:] = np.asarray(laid)
