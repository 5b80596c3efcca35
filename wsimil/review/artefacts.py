"""The areas that readers marked as artefact, for `exclude`."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import shapely
from shapely.geometry.base import BaseGeometry

from wsimil.errors import InputError, SlideError, counted
from wsimil.outputs.results import ResultsManifest, SlideResult
from wsimil.review.outlines import outlines_of
from wsimil.review.readings import ARTEFACT
from wsimil.review.stored import all_readings
from wsimil.store.records import SlideRecord

log = logging.getLogger(__name__)


def marked_artefacts(
    results: Path, ids: list[str]
) -> dict[str, Callable[[SlideRecord], BaseGeometry]]:
    """Return a function for each slide that has artefacts, which gives their area."""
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
