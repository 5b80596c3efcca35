"""What the viewer shows of a results folder, and what it writes there. No HTTP is here."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wsimil.errors import SlideError
from wsimil.geometry import Frame
from wsimil.heatmaps.locate import open_located
from wsimil.heatmaps.maps import Map, available, gradient
from wsimil.heatmaps.raster import paint
from wsimil.heatmaps.regions import find_regions
from wsimil.outputs.drawings import DrawingRecord
from wsimil.outputs.regions import Region
from wsimil.outputs.results import ResultsManifest, SlideResult
from wsimil.outputs.tiles import PlacedTiles, read_placed_tiles
from wsimil.outputs.verdicts import Verdict, read_verdicts, record_verdict
from wsimil.slides.find import Source
from wsimil.slides.picture import read_picture
from wsimil.slides.reader import SlideReader

TILE_PX = 256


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
    def _found(self) -> list[Region]:
        return find_regions(self.tiles, self.name, predicted=self.result.prediction == self.name)

    def regions(self) -> dict[str, Region]:
        """Return the current regions, and after them the earlier ones that have a verdict."""
        earlier = {key: verdict.region for key, verdict in read_verdicts(self.folder).items()}
        found = {region.id: region for region in self._found}
        return found | {key: region for key, region in earlier.items() if key not in found}

    def describe(self) -> dict[str, Any]:
        """Return all that the page needs to show the slide."""
        verdicts, plane = read_verdicts(self.folder), self.tiles.plane
        return {
            "bounds": plane.scanned,
            "mpp": plane.mpp,
            "edge": self.tiles.edge,
            "maps": [
                {"kind": kind, "title": m.title, "meaning": m.meaning, "low": m.low, "high": m.high}
                | {"gradient": gradient(signed=m.low < 0)}
                for kind, m in self.maps.items()
            ],
            "regions": [
                region.model_dump()
                | {"earlier": region not in self._found, "verdict": None, "note": ""}
                | (verdicts[key].model_dump(include={"verdict", "note"}) if key in verdicts else {})
                for key, region in self.regions().items()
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


class Review:
    """A results folder. Slides are known only by their position in it, never by a path."""

    def __init__(self, folder: Path, moved: Mapping[str, Source]) -> None:
        self.folder, self._moved = folder, moved
        self.manifest = ResultsManifest.read(folder)
        self._opened = lru_cache(maxsize=4)(self._open)

    def worklist(self) -> list[dict[str, Any]]:
        """Return a row for each slide."""
        rows = []
        for row in self.manifest.slides:
            drawn = DrawingRecord.read(self.folder / row.slide_id)
            marked = {k for k, v in read_verdicts(self.folder / row.slide_id).items() if v.verdict}
            ids = {region.id for region in drawn.regions} if drawn else marked
            p = dict(zip(self.manifest.classes, row.probabilities, strict=False))
            name = self.manifest.target.explained_output(row.prediction)
            rows.append(
                row.model_dump(include={"slide_id", "prediction", "label", "warnings"})
                | {"probability": p.get(name), "probability_of": name}
                | {"regions": len(ids), "marked": len(ids & marked)}
            )
        return rows

    def slide(self, index: int) -> OpenResult:
        """Return a slide, reopened if it has been predicted again."""
        row = self.manifest.slides[index]
        if row.status == "failed":
            raise SlideError(f"It has no prediction: {row.warnings[0]}")
        return self._opened(row.slide_id, SlideResult.require(self.folder / row.slide_id).key)

    def _open(self, slide_id: str, _key: str) -> OpenResult:
        folder = self.folder / slide_id
        near = [self.folder, self.manifest.find_store(self.folder)]
        result, slide = open_located(SlideResult.require(folder), self._moved.get(slide_id), near)
        if slide is None:
            raise SlideError("The slide's file was not found. Start the viewer with --slides.")
        name = self.manifest.drawing.show_class or result.explained_output
        return OpenResult(
            folder=folder,
            result=result,
            tiles=read_placed_tiles(folder, result),
            slide=slide,
            name=name,
        )

    def mark(self, index: int, region_id: str, verdict: Any, note: Any) -> None:
        """Save a region's verdict and note."""
        opened, now = self.slide(index), datetime.now(UTC).isoformat(timespec="seconds")
        marked = Verdict(region=opened.regions()[region_id], verdict=verdict, note=note, time=now)
        origin = opened.tiles.plane.origin(self.manifest.drawing)
        record_verdict(self.folder, opened.result.slide_id, marked, origin)
