"""The state of one slide in a store, as a row of a table."""

from collections.abc import Sequence
from typing import Any

from wsimil.base.errors import SlideError
from wsimil.store.store import Store


def slide_row(
    store: Store, slide_id: str, encoders: Sequence[str], failure: str | None
) -> dict[str, Any]:
    """Describe one slide. It is done when it has intact features of all `encoders`."""
    record = store.slide(slide_id)
    tiled = record is not None and (not record.has_coords or store.is_intact(slide_id))
    present = [n for n in encoders if store.features(slide_id, n) and store.is_intact(slide_id, n)]
    removed = dict(record.removed) if record else {}
    warnings = record.warnings if record else []
    if record and present:
        try:
            bag = store.bag(slide_id, present[0])
            removed |= bag.left_out
            warnings = bag.warnings
        except SlideError as error:
            warnings = [*warnings, str(error)]
    return {
        "slide_id": slide_id,
        "status": "failed"
        if failure
        else "done"
        if tiled and present == list(encoders)
        else "left",
        "n_tiles": record.n_tiles if record else None,
        "removed": removed,
        "encoders": present,
        "warnings": "; ".join(warnings),
        "cause": failure or "",
    }
