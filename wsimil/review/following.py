"""Keep stored readings with their scans, when slides are replaced or renamed."""

import logging
import os
from pathlib import Path

from wsimil.base.errors import InputError, counted
from wsimil.files.ownership import remove
from wsimil.outputs.results import ResultsManifest
from wsimil.review.export import remove_outlines
from wsimil.review.released import record_released_keys
from wsimil.review.scans import Scan, Slides
from wsimil.review.stored import (
    OTHER_SCANS,
    is_copy,
    locked,
    move_reading,
    reviewed_folders,
    save_reading,
    set_aside,
    stored_readings,
)
from wsimil.review.tables import FEATURES

log = logging.getLogger(__name__)


def follow_scans(results: Path) -> None:
    """Put each reading with the slide that has its scan, or else set it aside.

    This is also the upgrade step. Readings and packs of format 1 do not name their scans, so they
    are tied to the present ones, which must happen before anything is predicted into the folder.
    """
    if not ((results / ResultsManifest.FILE).exists() and os.access(results, os.W_OK)):
        return
    manifest = ResultsManifest.read(results)
    with locked(results):
        slides = Slides(results, manifest)
        record_released_keys(results, slides)
        displaced = {each.name for each in reviewed_folders(results) if _set_aside(each, slides)}
        if gone := sorted(displaced & _bring_back(results, slides)):
            what = "Slides that are another scan than the one that was read"
            log.warning("%s Those answers are kept in <id>/%s.", counted(what, gone), OTHER_SCANS)


def _set_aside(folder: Path, slides: Slides) -> bool:
    """Set aside the readings that belong elsewhere, and say whether there were any."""
    scan, moved = Scan.of(slides.results.get(folder.name)), False
    for reading in list(stored_readings(folder, {})):
        if reading.scan.may_be(scan):
            if reading.scan != reading.scan.completed(scan):
                _, reading = save_reading(folder, reading.model_copy(update={"scan": scan}))
            is_renamed = slides.with_scan(reading.scan, folder.name) not in (None, folder.name)
            if slides.is_listed(folder.name) or not is_renamed:
                continue
        set_aside(folder, reading)
        moved = True
    if moved:
        remove(folder / FEATURES)
        remove_outlines(folder.parent, folder.name)
    return moved


def _bring_back(results: Path, slides: Slides) -> set[str]:
    """Move readings to the slides that have their scans. Returns the slides where some are left."""
    left = set()
    for aside in sorted(results.glob(f"*/{OTHER_SCANS}/*/")):
        if is_copy(aside.parents[1]):
            continue
        slide_id = aside.parents[1].name
        for reading in list(stored_readings(aside, {})):
            if not (home := slides.with_scan(reading.scan, slide_id)):
                left.add(slide_id)
                continue
            try:
                move_reading(aside, reading, results / home)
            except InputError as error:  # the file that it would be merged with is damaged
                log.warning("%s", error)
    return left
