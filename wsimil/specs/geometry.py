"""Coordinates and units.

Every stored coordinate is a tile's top-left (x, y) in OpenSlide's level-0 pixels, with the slide's
bounds not subtracted. All conversions to other frames are here.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, NewType

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wsimil.files.records import Record
from wsimil.settings import Origin, Tiling

Level0Px = NewType("Level0Px", int)
Coords = NDArray[np.int64]
"""Tiles' corners, (N, 2), in level-0 pixels."""
Pixels = NDArray[np.uint8]
Mask = NDArray[np.bool_]


class Box(NamedTuple):
    """A rectangle in level-0 pixels."""

    x: int
    y: int
    width: int
    height: int


class Plane(Record):
    """A slide's level 0."""

    width: int
    height: int
    mpp: float | None = None
    """Micrometres per pixel. It can be None only for an imported slide."""
    bounds: Box | None = None
    """The scanned part, for the formats that name one."""

    @property
    def whole(self) -> Box:
        return Box(0, 0, self.width, self.height)

    @property
    def scanned(self) -> Box:
        return self.bounds or self.whole

    def origin(self, setting: Origin) -> tuple[int, int]:
        """Return where GeoJSON has its (0, 0). Unless told not to, QuPath crops to the bounds."""
        return self.scanned[:2] if setting.qupath_origin == "bounds" else (0, 0)


@dataclass(frozen=True)
class Frame:
    """A picture of part of a slide. Pixel (i, j) begins at level-0 (x, y) + downsample × (i, j).

    One downsample serves both axes and is never derived from a rounded size. That is what keeps
    an overlay from drifting towards the far corner.
    """

    x: int
    y: int
    downsample: float
    width: int
    height: int

    @classmethod
    def covering(cls, box: Box, downsample: float) -> "Frame":
        """Return the smallest frame of this downsample that covers the box."""
        size = (math.ceil(edge / downsample - 1e-9) for edge in (box.width, box.height))
        return cls(box.x, box.y, downsample, *size)

    @classmethod
    def fitting(cls, box: Box, longest: int) -> "Frame":
        """Return a frame over the box, `longest` pixels long at most."""
        return cls.covering(box, max(1, max(box.width, box.height) / longest))

    def from_level0(self, points: ArrayLike) -> NDArray[np.float64]:
        """Convert (x, y) points into this frame's pixels."""
        return (np.asarray(points, np.float64) - (self.x, self.y)) / self.downsample

    def to_level0(self, points: ArrayLike) -> NDArray[np.float64]:
        """Convert (x, y) points in this frame's pixels to level 0."""
        return np.asarray(np.asarray(points) * self.downsample + (self.x, self.y), np.float64)

    def spans(self, coords: Coords, edge: int) -> tuple[Coords, Coords]:
        """Return each tile's first pixel and the one past its last: at least one, if in frame."""
        first = np.floor(self.from_level0(coords) + 0.5)
        past = np.maximum(np.floor(self.from_level0(coords + edge) + 0.5), first + 1)
        size = (self.width, self.height)
        return first.clip(0, size).astype(np.int64), past.clip(0, size).astype(np.int64)


def tile_edge(tiling: Tiling, slide_mpp: float) -> Level0Px:
    """Return a tile's edge on this slide, so that its physical size is the same on all scanners."""
    return Level0Px(round(tiling.tile_px * tiling.mpp / slide_mpp))


def coarsest_level(downsamples: Sequence[float], wanted: float, tolerance: float = 1.05) -> int:
    """Return the coarsest level that is about as fine as `wanted`. Scanners write 4 as 4.006."""
    fine = [level for level, value in enumerate(downsamples) if value <= wanted * tolerance]
    return max(fine, key=lambda level: downsamples[level], default=0)


def lay_grid(box: Box, edge: Level0Px) -> Coords:
    """Return tiles that cover the box, row by row. The last ones may reach past it."""
    xs, ys = np.arange(0, box.width, edge) + box.x, np.arange(0, box.height, edge) + box.y
    return np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2).astype(np.int64)
