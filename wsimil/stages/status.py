"""`wsimil status`: what is done, failed and left in a store."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wsimil.errors import SlideError
from wsimil.settings import PathLike
from wsimil.stages.outcome import Outcome
from wsimil.store.store import Store


def status(store: PathLike) -> Outcome:
    """Return a row for each slide that a store was asked for, with its `status` and tile counts."""
    opened = Store(Path(store))
    slides, encoders = opened.ledger.asked()
    failed = opened.ledger.failures()
    names = sorted(encoders | opened.encoders().keys())
    every = sorted(slides.union(opened.ids(), failed))
    rows = [slide_row(opened, slide_id, names, failed.get(slide_id)) for slide_id in every]
    return Outcome(opened.root, rows, failed)


def slide_row(
    store: Store, slide_id: str, encoders: Sequence[str], failure: str | None
) -> dict[str, Any]:
    """Describe one slide. It is done when it has intact features of all `encoders`."""
    record = store.slide(slide_id)
    tiled = record is not None and (not record.has_coords or store.is_intact(slide_id))
    held = [n for n in encoders if store.features(slide_id, n) and store.is_intact(slide_id, n)]
    removed = dict(record.removed) if record else {}
    warnings = record.warnings if record else []
    if record and held:
        try:
            bag = store.bag(slide_id, held[0])
            removed |= bag.left_out
            warnings = bag.warnings
        except SlideError as error:
            warnings = [*warnings, str(error)]
    return {
        "slide_id": slide_id,
        "status": "failed" if failure else "done" if tiled and held == list(encoders) else "left",
        "n_tiles": record.n_tiles if record else None,
        "removed": removed,
        "encoders": held,
        "warnings": "; ".join(warnings),
        "cause": failure or "",
    }
