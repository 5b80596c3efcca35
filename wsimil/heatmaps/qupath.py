"""GeoJSON for QuPath, whose (0, 0) is the corner of a slide's bounds."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely import affinity

from wsimil.files import atomic, write_text
from wsimil.heatmaps.maps import Map
from wsimil.heatmaps.regions import Region
from wsimil.heatmaps.results import Placed

_REGION_COLOUR = [0, 200, 120]
_CALM = 235


def write_tiles(path: Path, tiles: Placed, shown: Map, origin: tuple[int, int]) -> None:
    """Write every tile as a tile object, coloured by one map, with all values as measurements."""
    measurements = ",".join(f"{json.dumps(name).replace('%', '%%')}:%.5g" for name in tiles.columns)
    feature = (
        '{"type":"Feature","geometry":{"type":"Polygon","coordinates":'
        "[[[%d,%d],[%d,%d],[%d,%d],[%d,%d],[%d,%d]]]},"
        '"properties":{"objectType":"tile","isLocked":true,"color":[%d,%d,%d],'
        f'"measurements":{{{measurements}}}}}}}'
    )
    x0, y0 = (tiles.coords - origin).T
    x1, y1 = x0 + tiles.edge, y0 + tiles.edge
    rgba = shown.colours(shown.values).astype(float)
    alpha = rgba[:, 3:] / 255  # objects have no transparency of their own, so calm tiles are pale
    colours = rgba[:, :3] * alpha + _CALM * (1 - alpha)
    ring = [x0, y0, x1, y0, x1, y1, x0, y1, x0, y0]
    rows = np.column_stack([*ring, colours, *tiles.columns.values()])
    with atomic(path) as part, part.open("w", encoding="utf-8") as file:
        file.write(f'{{"type":"FeatureCollection","origin":{list(origin)},"features":[\n')
        for index, row in enumerate(rows):
            file.write((",\n" if index else "") + feature % (*row.tolist(),))
        file.write("\n]}\n")


def region_feature(region: Region, origin: tuple[int, int], **properties: Any) -> dict[str, Any]:
    """Return a region as an annotation object."""
    measurements = region.model_dump(include={"rank", "area_mm2", "evidence_share", "top_score"})
    moved = affinity.translate(region.shape, -origin[0], -origin[1])
    return {
        "type": "Feature",
        "geometry": shapely.geometry.mapping(moved),
        "properties": {
            "objectType": "annotation",
            "name": f"Region {region.rank}",
            "classification": {"name": region.name, "color": _REGION_COLOUR},
            "isLocked": True,
            "measurements": {name: x for name, x in measurements.items() if x is not None},
            **properties,
        },
    }


def write_features(path: Path, features: Iterable[dict[str, Any]], origin: tuple[int, int]) -> None:
    """Write a feature collection. `origin` records what was subtracted from level-0 pixels."""
    collection = {"type": "FeatureCollection", "origin": origin, "features": list(features)}
    write_text(path, json.dumps(collection) + "\n")
