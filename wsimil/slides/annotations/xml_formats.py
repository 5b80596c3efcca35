"""The XML of ASAP and of Aperio's ImageScope."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from xml.etree.ElementTree import Element

import shapely
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from wsimil.slides.annotations.shapes import (
    FLAT,
    LINES,
    POINTS,
    STRAY_HOLES,
    Annotation,
    Contents,
    class_label,
    cut_holes,
    valid_area,
)

_Points = list[tuple[float, ...]]

# ASAP has no holes. CAMELYON16 draws them as annotations in these groups.
_HOLE_GROUPS = ("_2", "exclusion")
_ASAP_NOT_AREAS = {"dot": POINTS, "pointset": POINTS, "measurement": LINES}
_APERIO_RECTANGLE, _APERIO_ELLIPSE = "1", "2"
_APERIO_NOT_AREAS = {"3": LINES, "4": LINES, "5": POINTS}
"""Arrows, rulers and counters."""


def read_xml(root: Element) -> Contents:
    """Return the annotations of either format."""
    if root.tag == "ASAP_Annotations":
        return _asap(root)
    if root.tag == "Annotations" and root.find(".//Coordinate") is None:
        return _aperio(root)
    raise ValueError("it is neither ASAP's nor Aperio's XML")


def _points(elements: Iterable[Element]) -> _Points:
    # ASAP writes decimal commas in some locales.
    return [tuple(float(e.attrib[axis].replace(",", ".")) for axis in "XY") for e in elements]


def _polygon(points: _Points) -> BaseGeometry:
    return valid_area(shapely.Polygon(points if len(points) > 2 else None))


def _rectangle(points: _Points) -> BaseGeometry:
    """Take two opposite corners, or four in any order. Some "rectangles" are freehand outlines."""
    if len(points) == 2:
        return valid_area(shapely.MultiPoint(points).envelope)
    if len(points) == 4 and not shapely.Polygon(points).is_valid:
        return valid_area(shapely.MultiPoint(points).convex_hull)
    return _polygon(points)


def _asap(root: Element) -> Contents:
    contents, groups = Contents(), defaultdict(list)
    for drawn in root.iter("Annotation"):
        points = _points(sorted(drawn.iter("Coordinate"), key=lambda e: int(e.get("Order", 0))))
        kind = drawn.get("Type", "").lower()
        if reason := _ASAP_NOT_AREAS.get(kind):
            contents.ignored[reason] += len(points) if reason == POINTS else 1
        elif kind not in ("polygon", "spline", "rectangle"):
            contents.ignored["shapes of an unknown type"] += 1
        elif (shape := _rectangle(points) if kind == "rectangle" else _polygon(points)).is_empty:
            contents.ignored[FLAT] += 1
        else:
            groups[drawn.get("PartOfGroup", "None")].append(shape)

    parents = {group.get("Name", ""): group.get("PartOfGroup", "") for group in root.iter("Group")}
    # CAMELYON17 cuts `normal` out of `metastases`. In any other file it is a class like the rest.
    is_camelyon17 = "metastases" in {name.strip().lower() for name in (*groups, *parents)}
    hole_groups = (*_HOLE_GROUPS, "normal") if is_camelyon17 else _HOLE_GROUPS
    contents.hole_names.update(hole_groups)
    for name, shapes in groups.items():
        lineage = _lineage(name, parents)
        is_hole = any(group.strip().lower() in hole_groups for group in lineage)
        if is_hole:
            contents.hole_names.add(name.strip().lower())
        target = contents.holes if is_hole else contents.areas
        target.extend(Annotation(class_label(lineage), shape) for shape in shapes)

    contents.areas, used = cut_holes(contents.areas, [hole.shape for hole in contents.holes])
    contents.ignored[STRAY_HOLES] += len(contents.holes) - len(used)
    return contents


def _lineage(group: str, parents: Mapping[str, str]) -> list[str]:
    """Return the groups that hold `group`, outermost first, and the group itself."""
    names: dict[str, None] = {}
    while group not in ("", "None") and group not in names:
        names[group] = None
        group = parents.get(group, "")
    return list(reversed(names))


def _aperio(root: Element) -> Contents:
    contents = Contents()
    for number, layer in enumerate(root.iter("Annotation"), start=1):
        layer_names = _layer_names(layer)
        areas, holes = [], []
        for region in layer.iter("Region"):
            if reason := _APERIO_NOT_AREAS.get(region.get("Type", "")):
                contents.ignored[reason] += 1
            elif (shape := _aperio_shape(region)).is_empty:
                contents.ignored[FLAT] += 1
            elif region.get("NegativeROA") == "1":
                holes.append(shape)
            else:
                values = [each.get("Value") for each in region.iterfind("Attributes/Attribute")]
                label = class_label([*layer_names, region.get("Text"), *values])
                areas.append(Annotation(label or f"Layer {layer.get('Id', number)}", shape))
        areas, used = cut_holes(areas, holes)
        contents.areas.extend(areas)
        contents.ignored[STRAY_HOLES] += len(holes) - len(used)
    return contents


def _layer_names(layer: Element) -> list[str | None]:
    """People type a layer's class as its name, or as an attribute's name or value."""
    names = [layer.get("Name")]
    for attribute in layer.iterfind("Attributes/Attribute"):
        if attribute.get("Name") != "Description":  # ImageScope gives this one to every layer
            names.append(attribute.get("Name"))
        names.append(attribute.get("Value"))
    return names


def _aperio_shape(region: Element) -> BaseGeometry:
    points = _points(region.iter("Vertex"))
    if region.get("Type") == _APERIO_ELLIPSE and len(points) == 2:  # the corners of its box
        (x0, y0), (x1, y1) = points
        circle = shapely.Point((x0 + x1) / 2, (y0 + y1) / 2).buffer(0.5)
        return valid_area(affinity.scale(circle, abs(x1 - x0), abs(y1 - y0)))
    return _rectangle(points) if region.get("Type") == _APERIO_RECTANGLE else _polygon(points)
