"""What an annotation file holds, whatever its format."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry


class Annotation(NamedTuple):
    """An area, and its class or an empty string. A subclass is written 'Tumor: Invasive'."""

    label: str
    shape: BaseGeometry


@dataclass(kw_only=True)
class Contents:
    """Everything in one file."""

    areas: list[Annotation] = field(default_factory=list)
    """Valid areas, with their holes already cut out."""
    holes: list[Annotation] = field(default_factory=list)
    """ASAP's cut-outs. One counts as an area only if its class is asked for by name."""
    hole_names: set[str] = field(default_factory=set)
    """The names, in lower case, of the groups whose annotations are cut-outs."""
    ignored: Counter[str] = field(default_factory=Counter)
    """How many objects of each kind give no area."""


POINTS = "points"
LINES = "lines or open outlines"
FLAT = "shapes without an area"
STRAY_HOLES = "holes that lie in no area"


def class_label(names: Iterable[object]) -> str:
    """Join a class and its subclasses as QuPath shows them."""
    stripped = (str(name).strip() for name in names if name is not None)
    return ": ".join(dict.fromkeys(filter(None, stripped)))


def valid_area(shape: BaseGeometry) -> BaseGeometry:
    """Repair self-intersections, and drop points and lines."""
    parts = shapely.get_parts(shapely.make_valid(shape, method="structure", keep_collapsed=False))
    return shapely.union_all([part for part in parts if part.area > 0])


def cut_holes(
    areas: Sequence[Annotation], holes: Sequence[BaseGeometry]
) -> tuple[list[Annotation], set[int]]:
    """Return the areas without the holes, and the indices of the holes that cut something.

    An area that lies wholly inside a hole is an island, and that hole leaves it alone.
    """
    shapes = np.array([area.shape for area in areas], object)
    cutters = np.array(holes, object)
    islands = set(map(tuple, shapely.STRtree(shapes).query(cutters, "contains").T.tolist()))
    cutting = defaultdict(list)
    for area, hole in shapely.STRtree(cutters).query(shapes, "intersects").T.tolist():
        if (hole, area) not in islands:
            cutting[area].append(hole)
    used = {hole for indices in cutting.values() for hole in indices}
    result = []
    # Shapes without holes take this path too: it sets the order of their vertices, and a store
    # compares regions as text to decide whether to tile again.
    for index, (label, shape) in enumerate(areas):
        removed = shapely.union_all(cutters[sorted(cutting[index])])
        result.append(Annotation(label, valid_area(shape.difference(removed))))
    return result, used
