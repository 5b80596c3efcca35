"""Leave tiles out of stored bags: those in annotations, or in regions marked as artefact."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from shapely.geometry.base import BaseGeometry

from wsimil.base.errors import SlideError
from wsimil.settings import Annotating
from wsimil.slides.annotations import (
    centres_inside,
    drawn_area,
    find_annotations,
    report_annotations,
)
from wsimil.store.records import SlideRecord
from wsimil.store.store import Store

Area = Callable[[SlideRecord], BaseGeometry]
"""Gives the area to exclude from a slide, in level-0 pixels."""
Check = Callable[[Path, SlideRecord], None]
"""Refuses a file of annotations that is not this slide's."""


def annotated_areas(
    place: Path, ids: list[str], annotating: Annotating, check: Check
) -> dict[str, Area]:
    """Return the area of each slide that has annotations in `place`."""
    files = find_annotations(place, ids)
    report_annotations(files.values(), annotating)
    return {s: partial(_annotated, file, annotating, check) for s, file in files.items()}


def _annotated(
    file: Path, annotating: Annotating, check: Check, record: SlideRecord
) -> BaseGeometry:
    if record.plane is None:
        raise SlideError("its slide is not known. Import it again, with --slides.")
    area = drawn_area(file, record.plane, annotating)
    check(file, record)
    return area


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
