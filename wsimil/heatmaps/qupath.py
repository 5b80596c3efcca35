"""Tiles as GeoJSON for QuPath, whose (0, 0) is the corner of a slide's bounds."""

import json
from pathlib import Path

import numpy as np

from wsimil.files.writing import atomic
from wsimil.heatmaps.maps import Map
from wsimil.outputs.tiles import PlacedTiles

_PALE_GREY = 235


def write_tiles(path: Path, tiles: PlacedTiles, shown: Map, origin: tuple[int, int]) -> None:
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
    alpha = (
        rgba[:, 3:] / 255
    )  # objects have no transparency of their own, so tiles near zero are pale
    colours = rgba[:, :3] * alpha + _PALE_GREY * (1 - alpha)
    ring = [x0, y0, x1, y0, x1, y1, x0, y1, x0, y0]
    rows = np.column_stack([*ring, colours, *tiles.columns.values()])
    with atomic(path) as part, part.open("w", encoding="utf-8") as file:
        file.write(f'{{"type":"FeatureCollection","origin":{list(origin)},"features":[\n')
        for index, row in enumerate(rows):
            file.write((",\n" if index else "") + feature % (*row.tolist(),))
        file.write("\n]}\n")
