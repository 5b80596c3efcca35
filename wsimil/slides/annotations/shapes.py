"""What an annotation file holds, whatever its format."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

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
    if not areas or not holes:
        return list(areas), set()
    shapes = [area.shape for area in areas]
    islands = set(map(tuple, shapely.STRtree(shapes).query(holes, "contains").T.tolist()))
    cutting = defaultdict(list)
    for area, hole in shapely.STRtree(holes).query(shapes, "intersects").T.tolist():
        if (hole, area) not in islands:
            cutting[area].append(hole)
    result = list(areas)
    for area, indices in cutting.items():
        removed = shapely.union_all([holes[index] for index in sorted(indices)])
        result[area] = Annotation(areas[area].label, valid_area(shapes[area].difference(removed)))
    return result, {index for indices in cutting.values() for index in indices}
