"""`wsimil export`: a store's features in another tool's layout."""

import logging
from pathlib import Path

from wsimil import settings as groups
from wsimil.cluster.task import Failure
from wsimil.errors import InputError, SlideError, some, suggestion
from wsimil.settings import Features, PathLike, Settings
from wsimil.stages.outcome import Outcome, report_failure
from wsimil.store.layouts import LAYOUTS
from wsimil.store.store import Store

log = logging.getLogger(__name__)


def export(
    store: PathLike,
    *,
    format: str,
    out: PathLike,
    config: PathLike | None = None,
    **settings: object,
) -> Outcome:
    """Write the kept tiles' features to `out`, as 'clam', 'trident' or 'stamp' lays them out."""
    chosen, out = Settings(groups.EXPORT, config, settings), Path(out).absolute()
    if not (write := LAYOUTS.get(format.lower())):
        raise InputError(f"--format must be one of {some(LAYOUTS)}.{suggestion(format, LAYOUTS)}")
    opened = Store(Path(store))
    card = opened.encoder(chosen[Features].encoder)
    rows, failed = [], {}
    for slide_id in opened.known_ids():
        try:
            path = write(out, slide_id, opened.bag(slide_id, card.name), opened.manifest.tiling)
            rows.append({"slide_id": slide_id, "status": "done", "path": str(path)})
        except SlideError as error:
            failed[slide_id] = report_failure(slide_id, Failure(str(error)))
            rows.append({"slide_id": slide_id, "status": "failed", "path": ""})
    log.info("Exported %d of %d slides to %s.", len(rows) - len(failed), len(rows), out)
    return Outcome(out, rows, failed)
