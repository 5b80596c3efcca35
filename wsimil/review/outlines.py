"""The areas that readers drew or confirmed, as annotations for QuPath, `evaluate` and `exclude`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import shapely
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from wsimil.outputs.regions import write_features
from wsimil.outputs.results import SlideResult
from wsimil.review.readings import ARTEFACT, Reading, reader_key
from wsimil.review.stored import COLOURS
from wsimil.settings import Origin


@dataclass(frozen=True, kw_only=True)
class Outline:
    """An area, in level-0 pixels."""

    label: str
    source: str
    """drawn, point or region. In QuPath it is the label's subclass."""
    reader: str
    shape: BaseGeometry


def outlines_of(readings: list[Reading], result: SlideResult | None) -> Iterator[Outline]:
    """Yield what readers drew on a slide, and the regions that they marked right or artefact."""
    edge = (result and result.tile_px_level0) or 1
    for reading in readings:
        for drawn in reading.drawn.values():
            source = "point" if len(drawn.points) == 1 else "drawn"
            if not (shape := drawn.area(edge)).is_empty:
                yield Outline(label=drawn.label, source=source, reader=reading.reader, shape=shape)
        for each in reading.regions.values():
            if each.verdict in ("right", ARTEFACT):
                label, shape = (
                    each.region.name if each.verdict == "right" else ARTEFACT,
                    each.region.shape,
                )
                yield Outline(label=label, source="region", reader=reading.reader, shape=shape)


def write_outlines(
    folder: Path, results: Path, readings: Mapping[str, list[Reading]], setting: Origin
) -> dict[str, str]:
    """Write `<all or a reader>/<lesions or artefacts>/<id>.geojson`, and remove older files.

    Returns the cause for each slide whose outlines cannot be placed.
    """
    written, failed = set[Path](), {}
    for slide_id, of_slide in readings.items():
        result, by_file = SlideResult.read(results / slide_id), defaultdict(list)
        for each in outlines_of(of_slide, result):
            kind = "artefacts" if each.label == ARTEFACT else "lesions"
            for who in ("all", _folder_name(each.reader)):
                by_file[folder / who / kind / f"{slide_id}.geojson"].append(each)
        if result and result.plane:
            origin = result.plane.origin(setting)
            for path, outlines in by_file.items():
                write_features(path, (_feature(each, origin) for each in outlines), origin)
            written.update(by_file)
        elif by_file:
            failed[slide_id] = (
                "its outlines are kept, but not exported until it is predicted again."
            )
    for stale in set(folder.glob("*/*/*.geojson")) - written:
        stale.unlink()
    return failed


def _folder_name(reader: str) -> str:
    letters = "-".join(re.findall(r"\w+", reader.casefold()))[:40]
    return f"{letters or 'reader'}-{reader_key(reader)[:6]}" if reader else "unnamed"


def _feature(outline: Outline, origin: tuple[int, int]) -> dict[str, Any]:
    colour = COLOURS[ARTEFACT if outline.label == ARTEFACT else "right"]
    moved = affinity.translate(outline.shape, -origin[0], -origin[1])
    return {
        "type": "Feature",
        "geometry": shapely.geometry.mapping(moved),
        "properties": {
            "objectType": "annotation",
            "classification": {"names": [outline.label, outline.source], "color": colour},
            "metadata": {"reader": outline.reader},
        },
    }
