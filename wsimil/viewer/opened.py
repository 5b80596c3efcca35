"""One slide beside its result: its maps, regions and strongest tiles, and pictures of them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wsimil.base.errors import SlideError
from wsimil.heatmaps.maps import Map, available, gradient, subject
from wsimil.heatmaps.regions import find_regions
from wsimil.heatmaps.strongest import strongest_rows
from wsimil.outputs.drawings import DrawingRecord
from wsimil.outputs.regions import Region
from wsimil.outputs.results import SlideResult
from wsimil.outputs.tiles import PlacedTiles, read_placed_tiles
from wsimil.settings import Drawing
from wsimil.slides.picture import read_picture
from wsimil.slides.reader import SlideReader
from wsimil.specs.geometry import Box, Frame

TILE_PX = 256
_STRONGEST = 4
_OF_A_CLASS = ("score", "evidence")


def shown_class(result: SlideResult, drawing: Drawing) -> str:
    """Return the output that a slide's regions, and its first maps, are for."""
    return drawing.show_class or result.explained_output


def _regions(result: SlideResult, tiles: PlacedTiles, name: str) -> dict[str, Region]:
    return {each.id: each for each in find_regions(tiles, name, predicted=result.supports(name))}


def present_regions(folder: Path, drawing: Drawing) -> dict[str, Region]:
    """Return the regions that the model finds on a slide now, without opening its file."""
    if not (result := SlideResult.read(folder)):
        return {}
    if drawn := DrawingRecord.read(folder):
        return {each.id: each for each in drawn.regions}
    try:
        tiles = read_placed_tiles(folder, result, drawing)
    except SlideError:  # without a place on the slide there are no regions
        return {}
    return _regions(result, tiles, shown_class(result, drawing))


@dataclass(frozen=True, kw_only=True)
class OpenResult:
    """One slide, with its result."""

    folder: Path
    result: SlideResult
    tiles: PlacedTiles
    slide: SlideReader
    name: str
    """The class that its regions, and its first maps, are for."""

    @cached_property
    def kinds(self) -> dict[str, tuple[str, str]]:
        """Each map's kind and class, by its id. Those of other classes are like `score-2`."""
        own = {kind: (kind, self.name) for kind in available(self.tiles.columns)}
        return own | {
            f"{kind}-{at}": (kind, name)
            for at, name in enumerate(self.result.classes)
            for kind in _OF_A_CLASS
            if name != self.name
        }

    @cached_property
    def maps(self) -> dict[str, Map]:
        return {key: Map.of(self.tiles, kind, name) for key, (kind, name) in self.kinds.items()}

    @cached_property
    def regions(self) -> dict[str, Region]:
        return _regions(self.result, self.tiles, self.name)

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
        what = subject(self.name, self.result.classes)
        return {
            "subjects": {self.name: what},
            "maps": [
                {"kind": kind, "title": m.title, "meaning": m.meaning, "low": m.low, "high": m.high}
                | {"gradient": gradient(signed=m.low < 0), "of": self.kinds[kind][1]}
                for kind, m in self.maps.items()
            ],
            "regions": [region.model_dump() for region in self.regions.values()],
            "strips": [
                {
                    "title": f"Strongest tiles {side} {what}",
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
        values = self.maps[kind].painted(frame, self.tiles)
        return Image.fromarray(self.maps[kind].colours(values))

    def values_at(self, x: int, y: int) -> dict[str, float]:
        """Return each map's value at a level-0 point: the mean of the tiles over it, as drawn."""
        offsets = np.array([x, y]) - self.tiles.coords
        over = ((offsets >= 0) & (offsets < self.tiles.edge)).all(1)
        if not over.any():
            return {}
        values = {m.title: float(m.values[over].mean()) for m in self.maps.values()}
        for shown in self.maps.values():
            if detail := shown.detail:
                first, past = detail.corners(self.tiles.coords, self.tiles.edge)
                if (inside := ((first <= (x, y)) & (past > (x, y))).all(2)).any():
                    values[shown.title] = float(np.array(detail.scores)[inside].mean())
        return values
