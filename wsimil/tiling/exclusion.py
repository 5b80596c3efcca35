"""Leave tiles out of stored bags: those in annotations, or in regions marked as artefact."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wsimil.errors import InputError, SlideError, counted
from wsimil.outputs.outlines import outlines_of
from wsimil.outputs.readings import ARTEFACT
from wsimil.outputs.results import ResultsManifest, SlideResult
from wsimil.outputs.verdicts import all_readings
from wsimil.settings import Annotating
from wsimil.slides.annotations import (
    centres_inside,
    drawn_area,
    find_annotations,
    report_annotations,
)
from wsimil.store.records import SlideRecord
from wsimil.store.store import Store

log = logging.getLogger(__name__)

Area = Callable[[SlideRecord], BaseGeometry]
"""Gives the area to exclude from a slide, in level-0 pixels."""


def areas_to_exclude(place: Path, ids: list[str], annotating: Annotating) -> dict[str, Area]:
    """Return the slides' areas in `place`, which holds annotations or is a results folder."""
    if (place / ResultsManifest.FILE).exists():
        return _marked_artefacts(place, ids)
    files = find_annotations(place, ids)
    report_annotations(files.values(), annotating)
    return {slide_id: partial(_annotated, file, annotating) for slide_id, file in files.items()}


def _marked_artefacts(results: Path, ids: list[str]) -> dict[str, Area]:
    marked = {}
    for slide_id, readings in all_readings(results).items():
        outlines = outlines_of(readings, SlideResult.read(results / slide_id))
        if shapes := [each.shape for each in outlines if each.label == ARTEFACT]:
            marked[slide_id] = shapes
    if not marked:
        raise InputError(f"No region in {results} is marked as artefact. See `wsimil view`.")
    if absent := sorted(marked.keys() - set(ids)):
        message = counted("Slides with artefacts that are not in this store", absent)
        message += f" The results came from {ResultsManifest.read(results).store}."
        if len(absent) == len(marked):
            raise InputError(f"{message} Give that store.")
        log.warning("%s", message)
    return {s: partial(_marked, results / s, marked[s]) for s in ids if s in marked}


def _marked(folder: Path, shapes: list[BaseGeometry], record: SlideRecord) -> BaseGeometry:
    result = SlideResult.read(folder)
    if result and result.fingerprint and record.fingerprint not in (None, result.fingerprint):
        raise SlideError(f"{folder} was made from another file than the store has. Predict again.")
    return shapely.union_all(shapes)


def _annotated(file: Path, annotating: Annotating, record: SlideRecord) -> BaseGeometry:
    if record.plane is None:
        raise SlideError("its slide is not known. Import it again, with --slides.")
    return drawn_area(file, record.plane, annotating)


def exclude_tiles(store: Store, slide_id: str, area: Area | None, *, clear: bool) -> int:
    """Exclude the tiles whose centre is in the area, and return how many are excluded in all."""
    with store.work_log.claim(slide_id, lambda: None):
        if not (record := store.slide(slide_id)):
            raise SlideError("its attributes cannot be read. Embed or import it again.")
        rows = set() if clear else set(record.excluded)
        if area:
            if not (record.has_coords and record.tile_px_level0):
                raise SlideError("it was imported without coordinates or a tile size.")
            inside = centres_inside(area(record), store.coords(slide_id), record.tile_px_level0)
            rows.update(np.flatnonzero(inside).tolist())
        if len(rows) == record.n_tiles:
            raise SlideError("the regions cover all its tiles. Drop it from the labels instead.")
        store.update_slide(slide_id, record.model_copy(update={"excluded": sorted(rows)}))
    return len(rows)
