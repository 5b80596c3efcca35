"""`wsimil export`: a store's features in another tool's layout."""

import logging
from itertools import chain
from pathlib import Path
from typing import Unpack

from wsimil import settings as groups
from wsimil.base.errors import SlideError
from wsimil.cluster.progress import tracked
from wsimil.exchange.notices import slide_warnings
from wsimil.exchange.origin import is_source
from wsimil.exchange.writing import ExportedSlide, export_slide, find_layout
from wsimil.files.ownership import claim
from wsimil.messages.logs import log_warnings, report_failure
from wsimil.messages.outcome import Outcome
from wsimil.settings import Features, PathLike, Settings, lists_settings
from wsimil.settings.keywords import ExportKeywords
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
    slides, paths, failed = {}, {}, {}
    for slide_id in slide_ids:
        try:
            bag = opened.bag(slide_id, encoder.name)
            slide = ExportedSlide(slide_id=slide_id, bag=bag, tiling=opened.manifest.tiling)
            paths[slide_id], slides[slide_id] = layout.paths(slide), slide
        except SlideError as error:
            failed[slide_id] = report_failure(slide_id, str(error))
    originals = [
        out / path
        for slide_id, slide in slides.items()
        for path in paths[slide_id]
        if is_source(out / path, slide.bag.slide, slide.bag.features)
    ]
    with claim(out, writes=chain.from_iterable(paths.values()), inputs=originals):
        for slide_id, slide in tracked("export", slides.items(), len(slides)):
            try:
                export_slide(slide, layout, out)
            except SlideError as error:
                failed[slide_id] = report_failure(slide_id, str(error))
    exported = {name: each.bag.slide for name, each in slides.items() if name not in failed}
    if opened.manifest.imported:  # the other tool's files will state an assumed size as a fact
        log_warnings(slide_warnings(exported))
    log.info("Exported %d of %d slides to %s.", len(exported), len(slide_ids), out)
    rows = [
        {"slide_id": slide_id, "status": "done", "path": str(out / paths[slide_id][0])}
        if slide_id in exported
        else {"slide_id": slide_id, "status": "failed", "path": ""}
        for slide_id in slide_ids
    ]
    return Outcome(out, rows, failed)
