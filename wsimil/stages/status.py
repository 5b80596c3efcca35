"""`wsimil status`: what is done, failed and left in a store."""

from pathlib import Path

from wsimil.messages.outcome import Outcome
from wsimil.settings import PathLike
from wsimil.store.status import slide_row
from wsimil.store.store import Store


def status(store: PathLike) -> Outcome:
    """Return a row for each slide that a store was asked for, with its `status` and tile counts."""
    opened = Store(Path(store))
    slides, encoders = opened.work_log.requested()
    failed = opened.work_log.failures()
    names = sorted(encoders | opened.encoders().keys())
    every = sorted(slides.union(opened.ids(), failed))
    rows = [slide_row(opened, slide_id, names, failed.get(slide_id)) for slide_id in every]
    return Outcome(opened.root, rows, failed)
