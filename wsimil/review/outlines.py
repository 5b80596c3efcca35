"""The areas that readers drew or judged on a slide, and those that they disagree about."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import shapely
from shapely.geometry.base import BaseGeometry

from wsimil.outputs.regions import annotation_feature
from wsimil.outputs.results import SlideResult
from wsimil.review.readings import ARTEFACT, Reading
from wsimil.review.tables import COLOURS

_SAME_AREA = 0.5
"""Two outlines are about one area if they share more than this much of each."""


@dataclass(frozen=True, kw_only=True)
class Outline:
    """What one reader says of an area, in level-0 pixels."""

    label: str
    """A class, or `ARTEFACT`."""
    source: str
    """drawn, point or region. In QuPath it is the label's subclass."""
    reader: str
    shape: BaseGeometry
    denied: bool = False
    """Whether this is a region that the reader marked wrong."""
    disputed: bool = False

    @property
    def opinion(self) -> str:
        return f"not {self.label}" if self.denied else self.label

    def contradicts(self, other: "Outline") -> bool:
        """Say whether another reader says something else of about the same area."""
        if self.reader == other.reader or self.opinion == other.opinion:
            return False
        # 'Not this class' leaves room for any other class, but says that the tissue is real.
        labels = {self.label, other.label}
        if (self.denied or other.denied) and len(labels) > 1 and ARTEFACT not in labels:
            return False
        shared = self.shape.intersection(other.shape).area
        return bool(shared > _SAME_AREA * max(self.shape.area, other.shape.area))

    def feature(self, origin: tuple[int, int]) -> dict[str, Any]:
        """Return it as one annotation. QuPath refuses a ':' inside a name: it means a subclass."""
        names = [" ".join(name.split()) for name in (*self.label.split(":"), self.source)]
        colour = COLOURS[ARTEFACT if self.label == ARTEFACT else "right"]
        properties = {
            "classification": {"names": list(filter(None, names)), "color": colour},
            "metadata": {"reader": self.reader},
        }
        return annotation_feature(self.shape, origin, properties)


def outlines_of(readings: list[Reading], result: SlideResult | None) -> list[Outline]:
    """Return all that readers drew on a slide, and the regions that they judged."""
    outlines = [each for reading in readings for each in _own_outlines(reading, result)]
    disputed = {at for pair in _contradictions(outlines) for at in pair}
    return [replace(each, disputed=at in disputed) for at, each in enumerate(outlines)]


def disputes_of(outlines: list[Outline]) -> list[list[Outline]]:
    """Return the disputed outlines, grouped by the area that they are about."""
    groups: list[set[int]] = []
    for pair in _contradictions(outlines):
        joined = set(pair).union(*(group for group in groups if group & set(pair)))
        groups = [group for group in groups if not group & joined] + [joined]
    return [[outlines[at] for at in sorted(group)] for group in groups]


def agreed(outlines: list[Outline]) -> list[Outline]:
    """Return the areas that nobody disputes. A region that several readers judged comes once."""
    by_area: dict[tuple[str, str, bytes], Outline] = {}
    for each in outlines:
        if not (each.disputed or each.denied):
            if known := by_area.get(key := (each.label, each.source, each.shape.wkb)):
                each = replace(each, reader=f"{known.reader}; {each.reader}")
            by_area[key] = each
    return list(by_area.values())


def _contradictions(outlines: list[Outline]) -> Iterator[tuple[int, int]]:
    if shapes := [each.shape for each in outlines]:
        for one, other in shapely.STRtree(shapes).query(shapes).T.tolist():
            if one < other and outlines[one].contradicts(outlines[other]):
                yield one, other


def _own_outlines(reading: Reading, result: SlideResult | None) -> Iterator[Outline]:
    edge = (result and result.tile_px_level0) or 1
    for drawn in reading.drawn.values():
        source = "point" if len(drawn.points) == 1 else "drawn"
        if not (shape := drawn.area(edge)).is_empty:
            yield Outline(label=drawn.label, source=source, reader=reading.reader, shape=shape)
    for each in reading.regions.values():
        if each.verdict:
            yield Outline(
                label=ARTEFACT if each.verdict == ARTEFACT else each.region.name,
                source="region",
                reader=reading.reader,
                shape=each.region.shape,
                denied=each.verdict == "wrong",
            )
