"""The area inside a line that a reader drew by hand."""

from collections.abc import Sequence

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wsimil.base import limits

Points = Sequence[tuple[float, float]]
_LEAST_SHARE = 0.05
"""A smaller part of an outline is the sliver where its line crosses itself."""
_EDGES_AT_ONCE = 64


def is_tangled(points: Points) -> bool:
    """Say whether a closed line crosses itself so often that finding its area takes minutes."""
    if len(points) * (len(points) - 3) <= 2 * limits.OUTLINE_CROSSINGS:
        return False
    corners = shapely.get_coordinates(
        shapely.remove_repeated_points(shapely.linestrings([*points, points[0]]))
    )
    if shapely.is_simple(shapely.linestrings(corners)):
        return False
    edges = shapely.linestrings(np.stack([corners[:-1], corners[1:]], 1))
    tree, meetings = shapely.STRtree(edges), 0
    for start in range(0, len(edges), _EDGES_AT_ONCE):
        some = edges[start : start + _EDGES_AT_ONCE]
        # Every edge meets itself and its two neighbours, and both edges of a crossing count it.
        meetings += tree.query(some, "intersects").shape[1] - 3 * len(some)
        if meetings > 2 * limits.OUTLINE_CROSSINGS:
            return True
    return False


def enclosed(points: Points) -> BaseGeometry:
    """Return the valid area inside a closed line that is not tangled, without slivers."""
    area = shapely.make_valid(shapely.Polygon(points), method="structure", keep_collapsed=False)
    parts = shapely.get_parts(area)
    least = _LEAST_SHARE * shapely.area(parts).max(initial=0)
    return shapely.union_all([part for part in parts if part.area > least])
