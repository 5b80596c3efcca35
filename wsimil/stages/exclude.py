"""`wsimil exclude`: leave regions out of stored bags, with no embedding done again."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wsimil import settings as groups
from wsimil.cluster.task import Failure
from wsimil.errors import InputError, SlideError, counted
from wsimil.heatmaps.results import ResultsManifest, SlideResult
from wsimil.heatmaps.verdicts import read_verdicts
from wsimil.settings import Annotating, PathLike, Settings
from wsimil.slides.annotations import centres_inside, check_classes, drawn_area, find_annotations
from wsimil.stages.outcome import Outcome, logged, report_failure
from wsimil.store.records import SlideRecord
from wsimil.store.store import Store

log = logging.getLogger(__name__)

_Area = Callable[[SlideRecord], BaseGeometry]


def exclude(
    store: PathLike,
    regions: PathLike | None = None,
    *,
    clear: bool = False,
    config: PathLike | None = None,
    **settings: object,
) -> Outcome:
    """Leave out the tiles whose centre lies in `regions`, besides those left out before.

    `regions` holds annotations named after slides, or is a results folder, whose regions marked as
    artefact are then used. `clear` first takes back all earlier exclusions.
    """
    chosen, opened = Settings(groups.EXCLUDE, config, settings), Store(Path(store))
    if regions is None and not clear:
        raise InputError("Give annotations or results to exclude regions of, or --clear.")
    areas = _areas(Path(regions), opened.ids(), chosen[Annotating]) if regions else {}
    counts, failed = {}, {}
    with logged(opened.root, "exclude"):
        for slide_id in opened.ids() if clear else sorted(areas):
            try:
                counts[slide_id] = _exclude(opened, slide_id, areas.get(slide_id), clear=clear)
            except SlideError as error:
                failed[slide_id] = report_failure(slide_id, Failure(str(error)))
        log.info(
            "%d tiles of %d slides are excluded. Train or predict again to see the effect.",
            *(sum(counts.values()), sum(map(bool, counts.values()))),
        )
    rows = [{"slide_id": slide_id, "excluded": count} for slide_id, count in counts.items()]
    return Outcome(opened.root, rows, failed)


def _areas(place: Path, ids: list[str], annotating: Annotating) -> dict[str, _Area]:
    if (place / ResultsManifest.FILE).exists():
        marked = {folder.name for folder in place.glob("*/") if _artefacts(folder)}
        if not marked:
            raise InputError(f"No region in {place} is marked as artefact. See `wsimil view`.")
        if absent := sorted(marked - set(ids)):
            said = counted("Slides with artefacts that are not in this store", absent)
            said += f" The results came from {ResultsManifest.read(place).store}."
            if len(absent) == len(marked):
                raise InputError(f"{said} Give that store.")
            log.warning("%s", said)
        return {s: partial(_marked, place / s) for s in ids if s in marked}
    files = find_annotations(place, ids)
    check_classes(files.values(), annotating)
    return {slide_id: partial(_drawn, file, annotating) for slide_id, file in files.items()}


def _artefacts(folder: Path) -> list[BaseGeometry]:
    return [v.region.shape for v in read_verdicts(folder).values() if v.verdict == "artefact"]


def _marked(folder: Path, record: SlideRecord) -> BaseGeometry:
    result = SlideResult.read(folder)
    if result and result.fingerprint and record.fingerprint not in (None, result.fingerprint):
        raise SlideError(f"{folder} is of another file than the store has. Predict again.")
    return shapely.union_all(_artefacts(folder))


def _drawn(file: Path, annotating: Annotating, record: SlideRecord) -> BaseGeometry:
    if record.plane is None:
        raise SlideError("its slide is not known. Import it again, with --slides.")
    return drawn_area(file, record.plane, annotating)


def _exclude(store: Store, slide_id: str, area: _Area | None, *, clear: bool) -> int:
    with store.ledger.claim(slide_id, lambda: None):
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
