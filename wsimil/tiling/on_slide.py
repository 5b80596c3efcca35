"""The steps of tiling that need the open slide. They may run in a reader process."""

from dataclasses import dataclass
from pathlib import Path

import shapely

from wsimil.files.writing import write_jpeg
from wsimil.settings import Tiling, Tissue
from wsimil.slides.access import Tick
from wsimil.slides.reader import SlideReader
from wsimil.specs.geometry import Coords


@dataclass(frozen=True, kw_only=True)
class LaidTiles:
    """A slide's layout, without the preview."""

    coords: Coords
    edge: int
    removed: dict[str, int]
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class TileLaying:
    """Find a slide's tissue, cover it with tiles, and write the mask's preview."""

    mpp: float
    tiling: Tiling
    tissue: Tissue
    rules_version: int
    regions: str | None
    """As WKT."""
    preview: Path

    def __call__(self, slide: SlideReader, tick: Tick) -> LaidTiles:
        from wsimil.tiling.layout import lay_tiles

        area = shapely.from_wkt(self.regions)
        layout = lay_tiles(
            slide,
            self.mpp,
            self.tiling,
            self.tissue,
            regions=area,
            rules_version=self.rules_version,
            tick=tick,
        )
        write_jpeg(self.preview, layout.preview, quality=85)
        return LaidTiles(
            coords=layout.coords, edge=layout.edge, removed=layout.removed, warnings=layout.warnings
        )


def header_fields(slide: SlideReader, _: Tick) -> dict[str, object]:
    """Return the fields of a slide's record that come from its header."""
    return {
        "size": (slide.plane.width, slide.plane.height),
        "bounds": slide.plane.bounds,
        "stated": slide.stated.model_dump(),
    }


def reading_rules(slide: SlideReader, _: Tick) -> int:
    """Return the first version of the reading rules that gave the slide's present pixels."""
    return slide.reading_rules


def level_downsamples(slide: SlideReader, _: Tick) -> list[float]:
    """Return each level's downsample."""
    return slide.downsamples
