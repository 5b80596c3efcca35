"""Scores finer than a tile, from tiles that are shifted by a fraction of their edge.

Only the tiles on either side of a region's border are refined, so the cost follows the border's
length and not the region's area.
"""

from collections.abc import Sequence

import numpy as np
import shapely
from scipy.spatial import KDTree

from wsimil.base.arrays import Floats
from wsimil.outputs.regions import Region
from wsimil.outputs.tiles import PlacedTiles
from wsimil.specs.geometry import Coords


def border_rows(tiles: PlacedTiles, regions: Sequence[Region]) -> list[int]:
    """Return the tiles that touch a region's border, from inside or from outside."""
    border = shapely.union_all([region.shape.boundary for region in regions])
    shapely.prepare(border)
    centres = shapely.points(tiles.coords + tiles.edge / 2)
    # A tile's corner is 0.71 edges from its centre.
    return list(np.flatnonzero(shapely.dwithin(border, centres, 0.75 * tiles.edge)).tolist())


def _offsets(steps: Coords, edge: int, n: int) -> Coords:
    return np.stack(np.meshgrid(steps * edge // n, steps * edge // n), -1).reshape(-1, 2)


def shifted_tiles(tiles: PlacedTiles, rows: Sequence[int], n: int) -> Coords:
    """Return the corners of the shifted tiles that are centred in these tiles, row by row."""
    offsets = _offsets(np.arange(-(n // 2), n // 2 + 1), tiles.edge, n)
    corners = (tiles.coords[list(rows)][:, None] + offsets).reshape(-1, 2)
    known = set(map(tuple, tiles.coords.tolist()))
    new = {(x, y) for x, y in corners.tolist() if min(x, y) >= 0} - known
    return np.array(sorted(new, key=lambda corner: corner[::-1]), np.int64).reshape(-1, 2)


def cell_scores(
    tiles: PlacedTiles, rows: Sequence[int], n: int, *, scored: tuple[Coords, Floats]
) -> Floats:
    """Return the scores of these tiles' cells, (tiles, n²), from tiles' corners and their scores.

    A cell has the mean of the tiles that cover it, each weighted by how near its centre is.
    """
    edge, (corners, scores) = tiles.edge, scored
    cells = tiles.coords[list(rows)][:, None] + _offsets(np.arange(n), edge, n) + edge / (2 * n)
    cells, centres = cells.reshape(-1, 2), corners + edge / 2
    pairs = KDTree(cells).sparse_distance_matrix(KDTree(centres), edge / 2, np.inf, "ndarray")
    cell, tile = pairs["i"], pairs["j"]
    weights = (1 - abs(cells[cell] - centres[tile]) / (edge / 2)).prod(1)
    total, weight = (np.bincount(cell, w, len(cells)) for w in (weights * scores[tile], weights))
    return np.asarray(total / weight).reshape(len(rows), n * n)
