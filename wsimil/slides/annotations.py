"""Drawn regions from QuPath GeoJSON, ASAP XML and Aperio XML, in level-0 pixels."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from defusedxml import ElementTree
from numpy.typing import NDArray
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from wsimil import limits
from wsimil.errors import InputError, SlideError, some
from wsimil.geometry import Coords, Plane
from wsimil.settings import Annotating
from wsimil.slides.find import walk

_SUFFIXES = (".geojson", ".json", ".xml")
# ASAP has no holes. CAMELYON cuts them out with annotations in these groups.
_ASAP_HOLES = ("_2", "exclusion")


class Annotation(NamedTuple):
    """An area, and its class or an empty string."""

    label: str
    shape: BaseGeometry


def find_annotations(place: Path, ids: Iterable[str]) -> dict[str, Path]:
    """Return each slide's file, such as `<id>.geojson` or `<id>.svs.xml`, in or at `place`."""
    if not place.exists():
        raise InputError(f"{place} does not exist. Give a folder of GeoJSON or XML annotations.")
    wanted = {slide_id.casefold(): slide_id for slide_id in ids}
    found: dict[str, Path] = {}
    for file in walk(place) if place.is_dir() else [place]:
        slide_id = wanted.get(file.stem.casefold()) or wanted.get(Path(file.stem).stem.casefold())
        if (
            slide_id
            and file.suffix.lower() in _SUFFIXES
            and found.setdefault(slide_id, file) != file
        ):
            raise InputError(f"{found[slide_id]} and {file} annotate one slide. Remove one.")
    if not found:
        raise InputError(
            f"No annotation file in {place} is named after a slide. "
            f"Name them like {next(iter(wanted.values()), 'slide')}.geojson, or .xml."
        )
    return found


def read_annotations(path: Path, origin: tuple[int, int] = (0, 0)) -> list[Annotation]:
    """Read the areas of a file. `origin` is where a GeoJSON file's (0, 0) lies on the slide."""
    if path.stat().st_size > limits.ANNOTATION_BYTES:
        raise SlideError(
            f"{path} is over {limits.ANNOTATION_BYTES >> 20} MB. Export it without detections."
        )
    try:
        if path.suffix.lower() != ".xml":
            drawn = _qupath(json.loads(path.read_bytes()))
            found = [Annotation(name, affinity.translate(area, *origin)) for name, area in drawn]
        elif (root := ElementTree.parse(path).getroot()) is not None and root.tag in _XML:
            found = list(_XML[root.tag](root))
        else:
            raise ValueError("it is neither ASAP's nor Aperio's XML")
        if sum(shapely.get_num_coordinates(a.shape) for a in found) > limits.ANNOTATION_POINTS:
            raise ValueError(f"it has over {limits.ANNOTATION_POINTS:,} points")
        valid = [Annotation(a.label, _area(a.shape)) for a in found]
    except (
        *(ValueError, LookupError, TypeError, AttributeError, SyntaxError, RecursionError),
        shapely.errors.ShapelyError,
    ) as error:
        raise SlideError(
            f"{path} cannot be read as annotations ({error}). Export it again from the viewer."
        ) from None
    return [annotation for annotation in valid if not annotation.shape.is_empty]


def drawn_area(path: Path, plane: Plane, annotating: Annotating) -> BaseGeometry:
    """Return the union of a slide's annotations of the chosen classes. It may be empty."""
    found = read_annotations(path, plane.origin(annotating))
    wanted = {name.casefold() for name in annotating.region_classes}
    area = shapely.union_all([a.shape for a in found if not wanted or a.label.casefold() in wanted])
    if not area.is_empty and not area.intersects(shapely.box(0, 0, plane.width, plane.height)):
        raise SlideError(
            f"{path} lies wholly outside its slide. Check that it is this slide's, "
            "and see --qupath-origin."
        )
    return area


def check_classes(files: Iterable[Path], annotating: Annotating) -> None:
    """Refuse a chosen class that no file has, since it would silently select nothing."""
    missing = {name.casefold() for name in annotating.region_classes}
    seen: set[str] = set()
    for file in files:
        if not missing:
            return
        try:
            seen |= {annotation.label for annotation in read_annotations(file)}
        except SlideError:
            continue  # that slide fails later, by itself
        missing -= {label.casefold() for label in seen}
    if missing:
        raise InputError(
            f"No annotation has the class {some(missing)}. "
            f"Choose --region-classes from: {some(sorted(filter(None, seen)), 20) or 'none'}."
        )


def centres_inside(area: BaseGeometry, coords: Coords, edge: int) -> NDArray[np.bool_]:
    """Say which tiles have their centre in the area."""
    shapely.prepare(area)
    return np.asarray(shapely.intersects_xy(area, coords + edge / 2))


def _area(shape: BaseGeometry) -> BaseGeometry:
    """Mend self-crossings, and drop points and lines."""
    parts = shapely.get_parts(shapely.make_valid(shape, method="structure", keep_collapsed=False))
    return shapely.union_all([part for part in parts if part.area > 0])


def _qupath(data: Any) -> Iterator[Annotation]:
    for feature in data if isinstance(data, list) else data.get("features", [data]):
        properties = feature.get("properties") or {}
        geometry = feature.get("geometry") if feature["type"] == "Feature" else feature
        if geometry and properties.get("objectType") not in ("tile", "cell", "detection"):
            label = properties.get("classification") or properties.get("class", "")
            if isinstance(label, dict):
                label = label.get("name") or ": ".join(label.get("names", []))
            yield Annotation(str(label), shapely.geometry.shape(geometry))


def _points(elements: Sequence[Element]) -> list[tuple[float, ...]]:
    # ASAP writes decimal commas in some locales.
    return [tuple(float(e.attrib[axis].replace(",", ".")) for axis in "XY") for e in elements]


def _asap(root: Element) -> Iterator[Annotation]:
    groups = defaultdict(list)
    for drawn in root.iter("Annotation"):
        points = _points(sorted(drawn.iter("Coordinate"), key=lambda e: int(e.get("Order", 0))))
        if drawn.get("Type") in ("Polygon", "Spline", "Rectangle") and len(points) > 2:
            groups[drawn.get("PartOfGroup", "None")].append(_area(shapely.Polygon(points)))
    holes = [s for name in list(groups) if name.lower() in _ASAP_HOLES for s in groups.pop(name)]
    for name, shapes in groups.items():
        yield from (Annotation("" if name == "None" else name, _cut(s, holes)) for s in shapes)


def _aperio(root: Element) -> Iterator[Annotation]:
    for layer in root.iter("Annotation"):
        attribute = layer.find("Attributes/Attribute")
        label = layer.get("Name") or ("" if attribute is None else attribute.get("Name", ""))
        drawn = [(region, _aperio_shape(region)) for region in layer.iter("Region")]
        holes = [shape for region, shape in drawn if region.get("NegativeROA") == "1"]
        for region, shape in drawn:
            if region.get("NegativeROA") != "1":
                yield Annotation(label or region.get("Text", ""), _cut(shape, holes))


def _aperio_shape(region: Element) -> BaseGeometry:
    points = _points(list(region.iter("Vertex")))
    if region.get("Type") == "2" and len(points) == 2:  # an ellipse, by its box's corners
        (x0, y0), (x1, y1) = points
        circle = shapely.Point((x0 + x1) / 2, (y0 + y1) / 2).buffer(0.5)
        return affinity.scale(circle, abs(x1 - x0), abs(y1 - y0))
    return _area(shapely.Polygon(points if len(points) > 2 else None))


def _cut(shape: BaseGeometry, holes: list[BaseGeometry]) -> BaseGeometry:
    """Cut the holes out of a shape, but for those in which it lies as an island."""
    return shape.difference(shapely.union_all([h for h in holes if not h.contains(shape)]))


_XML = {"ASAP_Annotations": _asap, "Annotations": _aperio}
