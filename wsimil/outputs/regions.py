"""A region of a slide, and its rows in CSV and in QuPath's GeoJSON."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import shapely
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from wsimil.files.records import Record
from wsimil.files.writing import write_text
from wsimil.specs.geometry import Box

REGION_COLUMNS = (
    "rank",
    "class",
    "x",
    "y",
    "width",
    "height",
    "area_mm2",
    "evidence_share",
    "top_score",
    "n_tiles",
)
_REGION_COLOUR = [0, 200, 120]


class Region(Record):
    """Connected tiles that support a class."""

    id: str
    """A hash of the class and the outline, so that the same region keeps its verdict."""
    rank: int
    name: str
    area_mm2: float | None
    evidence_share: float
    """Its part of all the evidence for the class on this slide."""
    top_score: float
    n_tiles: int
    geometry: dict[str, Any]
    """GeoJSON, in level-0 pixels."""

    @property
    def shape(self) -> BaseGeometry:
        return shapely.geometry.shape(self.geometry)


def region_row(region: Region) -> dict[str, object]:
    """Describe a region, with its box in level-0 pixels."""
    x0, y0, x1, y1 = map(int, region.shape.bounds)
    fields = {k: round(v, 5) if isinstance(v, float) else v for k, v in region.model_dump().items()}
    return fields | {"class": region.name} | Box(x0, y0, x1 - x0, y1 - y0)._asdict()


def annotation_feature(
    shape: BaseGeometry, origin: tuple[int, int], properties: dict[str, Any]
) -> dict[str, Any]:
    """Return a shape in level-0 pixels as QuPath's annotation object, measured from `origin`."""
    moved = affinity.translate(shape, -origin[0], -origin[1])
    return {
        "type": "Feature",
        "geometry": shapely.geometry.mapping(moved),
        "properties": {"objectType": "annotation", **properties},
    }


def region_feature(region: Region, origin: tuple[int, int], **properties: Any) -> dict[str, Any]:
    """Return a region as an annotation object."""
    measurements = region.model_dump(include={"rank", "area_mm2", "evidence_share", "top_score"})
    own = {
        "name": f"Region {region.rank}",
        "classification": {"name": region.name, "color": _REGION_COLOUR},
        "isLocked": True,
        "measurements": {name: x for name, x in measurements.items() if x is not None},
    }
    return annotation_feature(region.shape, origin, own | properties)


def write_features(path: Path, features: Iterable[dict[str, Any]], origin: tuple[int, int]) -> None:
    """Write a feature collection. `origin` records what was subtracted from level-0 pixels."""
    collection = {"type": "FeatureCollection", "origin": origin, "features": list(features)}
    write_text(path, json.dumps(collection) + "\n")
