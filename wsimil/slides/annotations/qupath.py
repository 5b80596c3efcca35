"""GeoJSON, as QuPath has written it since 0.2."""

from collections.abc import Iterator
from typing import Any

import shapely
from shapely.geometry.base import BaseGeometry

from wsimil.slides.annotations.shapes import (
    FLAT,
    LINES,
    POINTS,
    Annotation,
    Contents,
    class_label,
    valid_area,
)

# 0.2 gives the type as a feature's `id`, 0.3 as `object_type`, and later ones as `objectType`.
_DETECTIONS = {
    "detection",
    "cell",
    "tile",
    "pathdetectionobject",
    "pathcellobject",
    "pathtileobject",
}
_TMA_CORES = {"tmacore", "tma_core", "tmacoreobject"}


def read_qupath(data: Any) -> Contents:
    """Return the annotations of parsed GeoJSON, in the file's own coordinates."""
    contents = Contents()
    for feature in _features(data):
        properties = feature.get("properties") or {}
        geometry = feature.get("geometry") if feature["type"] == "Feature" else feature
        stated_type = properties.get("objectType") or properties.get("object_type")
        object_type = str(stated_type or feature.get("id")).lower()
        if object_type in _DETECTIONS:
            contents.ignored["detections"] += 1
        elif not geometry:
            contents.ignored[FLAT] += 1
        else:
            label = _label(properties) or ("TMA core" if object_type in _TMA_CORES else "")
            _add(contents, label, shapely.geometry.shape(geometry))
    return contents


def _features(data: Any) -> Iterator[Any]:
    if isinstance(data, list):
        for item in data:
            yield from _features(item)
    elif "features" in data:
        yield from _features(data["features"])
    else:
        yield data
        yield from _features((data.get("properties") or {}).get("childObjects", []))


def _label(properties: Any) -> str:
    """Return the object's class or, if it has none, its name."""
    for key in ("classification", "class", "name"):
        value = properties.get(key)
        if isinstance(value, dict):
            value = value.get("names") or value.get("name")
        if label := class_label(value if isinstance(value, list) else [value]):
            return label
    return ""


def _parts(shape: BaseGeometry) -> Iterator[BaseGeometry]:
    if shape.geom_type in ("GeometryCollection", "MultiLineString"):
        for part in shapely.get_parts(shape):
            yield from _parts(part)
    else:
        yield shape


def _add(contents: Contents, label: str, shape: BaseGeometry) -> None:
    for part in _parts(shape):
        if part.geom_type == "LineString" and part.is_closed and len(part.coords) > 3:
            part = shapely.Polygon(part)
        if part.geom_type in ("Point", "MultiPoint"):
            contents.ignored[POINTS] += int(shapely.get_num_coordinates(part))
        elif part.geom_type == "LineString":
            contents.ignored[LINES] += 1
        elif (area := valid_area(part)).is_empty:
            contents.ignored[FLAT] += 1
        else:
            contents.areas.append(Annotation(label, area))
