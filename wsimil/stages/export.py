"""`wsimil export`: a store's features in another tool's layout."""

import logging
from pathlib import Path
from typing import Unpack

from wsimil import settings as groups
from wsimil.cluster.progress import tracked
from wsimil.errors import SlideError
from wsimil.exchange.notices import slide_warnings
from wsimil.exchange.writing import ExportedSlide, export_slide, find_layout
from wsimil.keywords import ExportKeywords
from wsimil.logs import report_failure
from wsimil.outcome import Outcome
from wsimil.settings import Features, PathLike, Settings, lists_settings
from wsimil.store.store import Store

log = logging.getLogger(__name__)


@lists_settings(groups.EXPORT)
def export(
    store: PathLike,
    *,
    format: str,
    out: PathLike,
    config: PathLike | None = None,
    **settings: Unpack[ExportKeywords],
) -> Outcome:
    """Write the kept tiles' features to `out`, as 'clam', 'trident' or 'stamp' lays them out."""
    chosen, out = Settings(groups.EXPORT, config, settings), Path(out).absolute()
    layout, opened = find_layout(format), Store(Path(store))
    encoder, slide_ids = opened.encoder(chosen[Features].encoder), opened.known_ids()
    rows, failed, exported = [], {}, {}
    for slide_id in tracked("export", slide_ids, len(slide_ids)):
        try:
            bag = opened.bag(slide_id, encoder.name)
            slide = ExportedSlide(slide_id=slide_id, bag=bag, tiling=opened.manifest.tiling)
            path = export_slide(slide, layout, out)
            exported[slide_id] = bag.slide
            rows.append({"slide_id": slide_id, "status": "done", "path": str(path)})
        except SlideError as error:
            failed[slide_id] = report_failure(slide_id, str(error))
            rows.append({"slide_id": slide_id, "status": "failed", "path": ""})
    if opened.manifest.imported:  # the other tool's files will state an assumed size as a fact
        for warning in slide_warnings(exported):
            log.warning("%s", warning)
    log.info("Exported %d of %d slides to %s.", len(rows) - len(failed), len(rows), out)
    return Outcome(out, rows, failed)
