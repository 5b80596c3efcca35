"""Read a slide from chunks of pixels. The readers that do not use OpenSlide build on this."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from wsimil.base.errors import SlideError
from wsimil.slides.raster import Chunks, Raster, first_line
from wsimil.slides.reader import Colour, Level, SlideReader
from wsimil.slides.scenes import Scene, choose_scans
from wsimil.specs.geometry import Box, Pixels, Plane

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
            f"{path.name} cannot be opened as {kind} ({first_line(error)}). "
            "It may be half copied: copy or export it again."
        ) from None


class SceneReader(SlideReader):
    """A file's scans, side by side on one plane. The first has its corner at (0, 0)."""

    background: Colour = (255, 255, 255)

    def __init__(self, path: Path, images: Sequence[Scene]) -> None:
        self.path = path
        found = choose_scans(path.name, images)
        self.scans, self._warnings = found.scenes, found.warnings
        if found.has_joined_levels:
            self.reading_rules = 2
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
        self.scenes = [Box(x, 0, *s.size) for x, s in zip(self._lefts, self.scans, strict=True)]
        self._chunks = Chunks(path.name, [r for each in self._pyramids for r in each.values()])

    def _level(self, downsample: float) -> Level:
        if len(self._pyramids) == 1:
            return Level(size=self._pyramids[0][downsample].size, downsample=downsample)
        width, height = (math.ceil(edge / downsample) for edge in self.plane.whole[2:])
        exact = all(downsample in pyramid for pyramid in self._pyramids)
        return Level(size=(width, height), downsample=downsample, exact=exact)

    def close(self) -> None:
        self._chunks.chunk.cache_clear()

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
        lefts = ", ".join(str(scene.x) for scene in self.scenes)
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
                self._chunks.paste(raster, (x, y), out)
            else:
                finer = max(step for step in pyramid if step < downsample)
                self._paste_reduced(pyramid[finer], (x, y), out, factor=downsample / finer)
        return Image.fromarray(out)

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
            target[:] = self._chunks.reduced(raster, (left, top), (columns, rows), factor)
