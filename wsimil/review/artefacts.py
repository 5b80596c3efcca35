"""The areas that readers marked as artefact, for `exclude`."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import shapely
from shapely.geometry.base import BaseGeometry

from wsimil.base.errors import InputError, SlideError, counted
from wsimil.outputs.results import ResultsManifest, SlideResult
from wsimil.review.export import exported_scan
from wsimil.review.following import follow_scans
from wsimil.review.outlines import outlines_of
from wsimil.review.readings import ARTEFACT
from wsimil.review.scans import Scan
from wsimil.review.stored import Damaged, all_readings, slide_readings
from wsimil.store.records import SlideRecord

log = logging.getLogger(__name__)


def marked_artefacts(
    results: Path, ids: list[str]
) -> dict[str, Callable[[SlideRecord], BaseGeometry]]:
    """Return a function for each slide that has artefacts, which gives their area."""
    if not (marked := _agreed_artefacts(results)):
        raise InputError(
            f"No region in {results} is marked as artefact without dispute. See `wsimil view`."
        )
    if absent := sorted(marked.keys() - set(ids)):
        message = counted("Slides with artefacts that are not in this store", absent)
        message += f" The results came from {ResultsManifest.read(results).store}."
        if len(absent) == len(marked):
            raise InputError(f"{message} Give that store.")
        log.warning("%s", message)
    return {s: partial(_marked, results / s, marked[s]) for s in ids if s in marked}


def _agreed_artefacts(results: Path) -> dict[str, list[BaseGeometry]]:
    follow_scans(results)
    damaged: Damaged = {}
    readings = all_readings(results, damaged)
    if damaged:  # it may hold an artefact, or dispute one
        raise InputError(" ".join(damaged.values()))
    marked, disputed = {}, []
    for slide_id, of_slide in readings.items():
        outlines = outlines_of(of_slide, SlideResult.read(results / slide_id))
        artefacts = [each for each in outlines if each.label == ARTEFACT]
        if shapes := [each.shape for each in artefacts if not each.disputed]:
            marked[slide_id] = shapes
        if len(shapes) < len(artefacts):
            disputed.append(slide_id)
    if disputed:
        what = "Slides with an artefact that another reader disputes, whose tiles stay"
        log.warning("%s", counted(what, disputed))
    return marked


def _marked(folder: Path, shapes: list[BaseGeometry], record: SlideRecord) -> BaseGeometry:
    scans = [reading.scan for reading in slide_readings(folder, {})]
    if not all(_may_be(record, scan) for scan in (Scan.of(SlideResult.read(folder)), *scans)):
        raise SlideError(f"{folder} was made from another file than the store has. Predict again.")
    return shapely.union_all(shapes)


def require_same_scan(file: Path, record: SlideRecord) -> None:
    """Refuse readers' exported outlines for a stored slide that is another scan."""
    if not _may_be(record, exported_scan(file)):
        raise SlideError(
            f"{file} was drawn on another scan than the store has. Have the new one reviewed."
        )


def _may_be(record: SlideRecord, scan: Scan) -> bool:
    return Scan.of_file(record.fingerprint, record.plane).may_be(scan)
