"""Find each slide's annotation file, and read it."""

import json
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path

import shapely
from defusedxml import ElementTree
from shapely import affinity

from wsimil.base import limits
from wsimil.base.errors import InputError, SlideError, counted
from wsimil.slides.annotations.qupath import read_qupath
from wsimil.slides.annotations.shapes import Annotation, Contents
from wsimil.slides.annotations.xml_formats import read_xml
from wsimil.slides.find import walk

log = logging.getLogger(__name__)

_SUFFIXES = (".geojson", ".json", ".xml")
_UNSUPPORTED = (".qpdata", ".ndpa", ".annotations", ".gz", ".zip")
_TCGA_UUID = re.compile(r"\.[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_LAST_EXTENSION = re.compile(r"\.[a-z][^.]*$")
_XML_POINT = re.compile(rb"<(?:Coordinate|Vertex)\s")
_JSON_NUMBERS = re.compile(rb"\[[\s\0]*[-\d]")
_JSON_NOT_A_POINT = re.compile(rb'"(?:color|bbox)"\s*:\s*\[\s*[-\d]')
_MALFORMED = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OverflowError,
    SyntaxError,
    RecursionError,
    shapely.errors.ShapelyError,
)


def find_annotations(place: Path, ids: Iterable[str]) -> dict[str, Path]:
    """Return each slide's file, such as `<id>.geojson` or `<id>.svs.xml`, in or at `place`.

    Annotation files that are not used are named in the log.
    """
    if not place.exists():
        raise InputError(f"{place} does not exist. Give a folder of GeoJSON or XML annotations.")
    slide_ids, by_name = list(ids), defaultdict(set)
    for slide_id in slide_ids:
        by_name[_folded(slide_id)].add(slide_id)
        by_name[_TCGA_UUID.sub("", _folded(slide_id))].add(slide_id)
    found: dict[str, Path] = {}
    unmatched, unsupported = [], []
    for file in walk(place) if place.is_dir() else [place]:
        if file.suffix.lower() in _UNSUPPORTED:
            unsupported.append(file.name)
        elif file.suffix.lower() not in _SUFFIXES:
            continue
        elif (match := _slide_of(file, by_name)) is None:
            unmatched.append(file.name)
        elif found.setdefault(match, file) != file:
            raise InputError(f"{found[match]} and {file} annotate one slide. Remove one.")
    if unsupported:
        heading = "Ignored files in formats that wsimil does not read"
        log.warning("%s Unpack them, or export them as GeoJSON.", counted(heading, unsupported))
    if unmatched:
        heading = "Ignored annotation files that match no slide, or several"
        log.warning("%s Name each after its slide.", counted(heading, unmatched))
    if not found:
        raise InputError(
            f"No annotation file in {place} is named after a slide. "
            f"Name them like {next(iter(slide_ids), 'slide')}.geojson, or .xml."
        )
    return found


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().strip()


def _slide_of(file: Path, by_name: Mapping[str, set[str]]) -> str | None:
    """Drop extensions such as .svs or .ome.tif from the name, but not the .2 of S1.2."""
    name = _folded(file.stem)
    while name not in by_name and (shorter := _LAST_EXTENSION.sub("", name)) != name:
        if _TCGA_UUID.fullmatch(name[len(shorter) :]):
            break
        name = shorter
    matches = by_name.get(name)
    if not matches:
        short = _TCGA_UUID.sub("", name)
        matches = {each for each in by_name.get(short, ()) if _folded(each) == short}
    exact = {each for each in matches if _folded(each) == name}
    matches = {file.stem} & matches or exact or matches
    return min(matches) if len(matches) == 1 else None


def read_file(path: Path, origin: tuple[int, int] = (0, 0)) -> Contents:
    """Read a file. `origin` is where a GeoJSON file's (0, 0) lies on the slide."""
    is_xml = path.suffix.lower() == ".xml"
    try:
        if path.stat().st_size > limits.ANNOTATION_BYTES:
            raise SlideError(
                f"{path} is over {limits.ANNOTATION_BYTES >> 20} MB. Export it without detections."
            )
        data = path.read_bytes()
    except OSError as error:
        raise SlideError(f"{path} cannot be read: {error.strerror}. Restore it.") from None
    if _has_too_many_points(data, is_xml=is_xml):
        raise SlideError(
            f"{path} has over {limits.ANNOTATION_POINTS:,} points. "
            "Export it without detections, or simplify its shapes."
        )
    try:
        if is_xml:
            return read_xml(ElementTree.fromstring(data))
        parsed = json.loads(data)
        contents, origin = read_qupath(parsed), _stated_origin(parsed) or origin
    except _MALFORMED as error:
        raise SlideError(
            f"{path} cannot be read as annotations ({error}). Export it again from the viewer."
        ) from None
    if any(origin):
        contents.areas = [
            Annotation(label, affinity.translate(shape, *origin)) for label, shape in contents.areas
        ]
    return contents


def _stated_origin(parsed: object) -> tuple[int, int] | None:
    """wsimil's own files say where their (0, 0) lies, whatever --qupath-origin is now."""
    match parsed:
        case {"type": "FeatureCollection", "origin": [int(x), int(y)]}:
            return x, y
    return None


def read_annotations(path: Path, origin: tuple[int, int] = (0, 0)) -> list[Annotation]:
    """Read the areas of a file. `origin` is where a GeoJSON file's (0, 0) lies on the slide."""
    return [area for area in read_file(path, origin).areas if not area.shape.is_empty]


def _has_too_many_points(data: bytes, *, is_xml: bool) -> bool:
    """Count in the text, since parsing millions of points takes a minute and gigabytes."""
    allowed = limits.ANNOTATION_POINTS
    if data.count(b"<" if is_xml else b"[") <= allowed:
        return False
    if not is_xml:
        allowed += sum(1 for _ in _JSON_NOT_A_POINT.finditer(data))
    points = (_XML_POINT if is_xml else _JSON_NUMBERS).finditer(data)
    return next(islice(points, allowed, None), None) is not None
