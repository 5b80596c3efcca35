"""A slide's few hot spots."""

from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wsimil.files import Record, digest
from wsimil.geometry import Coords
from wsimil.heatmaps.raster import touching_groups
from wsimil.heatmaps.results import Placed

MOST_REGIONS = 10
_LEAST_SCORE = 0.5
_LEAST_SCORE_AGAINST_THE_CALL = 0.9
_LEAST_SHARE = 0.02


class Region(Record):
    """Touching tiles that speak for a class."""

    id: str
    """From the class and the outline, so that the same region keeps its verdict."""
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


def outline(coords: Coords, edge: int) -> BaseGeometry:
    """Return the valid union of tiles. Those in a row are joined first, which is much faster."""
    x, y = coords[np.lexsort(coords.T)].T
    starts = np.r_[True, (np.diff(y) != 0) | (np.diff(x) > edge)]
    ends = np.r_[starts[1:], True]
    return shapely.union_all(shapely.box(x[starts], y[starts], x[ends] + edge, y[ends] + edge))


def find_regions(tiles: Placed, name: str, *, called: bool) -> list[Region]:
    """Return the regions that speak for the class `name`, strongest first.

    A tile is hot if it looks like the class by itself: strongly so, on a slide that is called
    something else. On a slide that is called that class, the tiles with the most evidence are hot
    too, so that a call always points somewhere.
    """
    score, evidence = (tiles.columns[f"{kind}_{name}"] for kind in ("score", "evidence"))
    support = evidence.clip(min=0)
    if not support.any():
        return []
    hot = score >= _LEAST_SCORE_AGAINST_THE_CALL
    if called:
        hot = (score >= _LEAST_SCORE) | (support >= support.max() / 2)
    rows = np.flatnonzero(hot)
    if not len(rows):
        return []
    groups = touching_groups(tiles.coords[rows], tiles.edge)
    shares = np.bincount(groups, support[rows]) / support.sum()
    regions: list[Region] = []
    for group in np.argsort(-shares, kind="stable")[:MOST_REGIONS]:
        if shares[group] <= (0 if called and not regions else _LEAST_SHARE):
            break
        own, mpp = rows[groups == group], tiles.plane.mpp
        shape = outline(tiles.coords[own], tiles.edge).simplify(0).normalize()
        regions.append(
            Region(
                id=digest(name, shape.wkt),
                rank=len(regions) + 1,
                name=name,
                area_mm2=mpp and shape.area * mpp**2 / 1e6,
                evidence_share=shares[group],
                top_score=score[own].max(),
                n_tiles=len(own),
                geometry=shapely.geometry.mapping(shape),
            )
        )
    return regions
