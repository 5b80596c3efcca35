"""One slide beside its result: its maps, regions and strongest tiles, and pictures of them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wsimil.geometry import Box, Frame
from wsimil.heatmaps.maps import Map, available, gradient
from wsimil.heatmaps.raster import paint
from wsimil.heatmaps.regions import find_regions
from wsimil.heatmaps.strongest import strongest_rows
from wsimil.outputs.regions import Region
from wsimil.outputs.results import SlideResult
from wsimil.outputs.tiles import PlacedTiles
from wsimil.slides.picture import read_picture
from wsimil.slides.reader import SlideReader

TILE_PX = 256
_STRONGEST = 4


@dataclass(frozen=True, kw_only=True)
class OpenResult:
    """One slide, with its result."""

    folder: Path
    result: SlideResult
    tiles: PlacedTiles
    slide: SlideReader
    name: str
    """The class that its maps and regions are for."""

    @cached_property
    def maps(self) -> dict[str, Map]:
        return {k: Map.of(self.tiles.columns, k, self.name) for k in available(self.tiles.columns)}

    @cached_property
    def regions(self) -> dict[str, Region]:
        found = find_regions(self.tiles, self.name, predicted=self.result.supports(self.name))
        return {region.id: region for region in found}

    @cached_property
    def strongest(self) -> dict[str, list[int]]:
        """The rows of the tiles with the most evidence for, and against."""
        evidence = self.maps["evidence"].values
        sides = {"for": evidence, "against": -evidence}
        return {side: strongest_rows(values, _STRONGEST) for side, values in sides.items()}

    def tile_box(self, row: int) -> Box:
        """Return where a tile lies."""
        x, y = self.tiles.coords[row].tolist()
        return Box(x, y, self.tiles.edge, self.tiles.edge)

    def describe_slide(self) -> dict[str, Any]:
        """Return what a blind reader may know."""
        plane = self.tiles.plane
        return {"bounds": plane.scanned, "mpp": plane.mpp, "edge": self.tiles.edge}

    def describe_result(self) -> dict[str, Any]:
        """Return what the model found."""
        return {
            "maps": [
                {"kind": kind, "title": m.title, "meaning": m.meaning, "low": m.low, "high": m.high}
                | {"gradient": gradient(signed=m.low < 0)}
                for kind, m in self.maps.items()
            ],
            "regions": [region.model_dump() for region in self.regions.values()],
            "strips": [
                {
                    "title": f"Strongest tiles {side} {self.name}",
                    "tiles": [{"row": row, "box": self.tile_box(row)} for row in rows],
                }
                for side, rows in self.strongest.items()
                if rows
            ],
        }

    def picture(self, kind: str | None, zoom: int, column: int, row: int) -> Image.Image:
        """Return one square of the tissue, or of a map. Zoom 0 is level 0, and -1 is half that."""
        width, height = self.tiles.plane.whole[2:]
        if not 0 <= -zoom <= (max(width, height) // TILE_PX).bit_length():
            raise LookupError("no such zoom")
        span = TILE_PX * 2**-zoom
        if column * span >= width or row * span >= height:
            raise LookupError("outside the slide")
        frame = Frame(
            x=column * span, y=row * span, downsample=2**-zoom, width=TILE_PX, height=TILE_PX
        )
        if kind is None:
            return Image.fromarray(read_picture(self.slide, frame)[0])
        values = paint(frame, self.tiles.coords, self.tiles.edge, self.maps[kind].values)
        return Image.fromarray(self.maps[kind].colours(values))

    def values_at(self, x: int, y: int) -> dict[str, float]:
        """Return each map's value at a level-0 point: the mean of the tiles over it, as drawn."""
        offsets = np.array([x, y]) - self.tiles.coords
        over = ((offsets >= 0) & (offsets < self.tiles.edge)).all(1)
        return {m.title: m.values[over].mean() for m in self.maps.values()} if over.any() else {}
