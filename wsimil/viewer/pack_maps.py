"""A slide's maps as small rasters, which a pack colours in the browser."""

import base64
from typing import Any

import numpy as np

from wsimil.heatmaps.maps import Map
from wsimil.outputs.tiles import PlacedTiles
from wsimil.specs.geometry import Box, Frame

_LONGEST_PX = 2048


def packed_map(tiles: PlacedTiles, shown: Map, coarser: int = 1) -> dict[str, Any]:
    """Return a map's place, its steps on the colour scale, and the scale's colours."""
    frame = _frame(tiles, shown.detail.n if shown.detail else 1, coarser)
    steps = shown.steps(shown.painted(frame, tiles))
    return {
        "box": [frame.x, frame.y, frame.width * frame.downsample, frame.height * frame.downsample],
        "size": [frame.width, frame.height],
        "steps": base64.b64encode(steps.tobytes()).decode(),
        "colours": base64.b64encode(shown.palette().tobytes()).decode(),
    }


def _frame(tiles: PlacedTiles, cuts: int, coarser: int) -> Frame:
    """Return a frame with one pixel for a tile or its cell, or a finer one for tiles off a grid."""
    first, past = tiles.coords.min(0), tiles.coords.max(0) + tiles.edge
    box = Box(*first.tolist(), *(past - first).tolist())
    on_grid = int(np.gcd.reduce((tiles.coords - first).ravel(), initial=tiles.edge))
    finest = max(tiles.edge / 8, max(box.width, box.height) / _LONGEST_PX)
    return Frame.covering(box, max(on_grid / cuts, finest) * coarser)
