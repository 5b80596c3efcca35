"""Why a run would discard a slide's stored features, and whether it may."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from wsimil.specs.recipe import TileFilters, in_words
from wsimil.store.records import SlideRecord

Cause = Literal["changed file", "other scan", "settings", "update"]


@dataclass(frozen=True)
class Loss:
    """One reason for making a slide's features again."""

    cause: Cause
    words: str


def slide_losses(old: SlideRecord, new: SlideRecord, *, update: bool) -> Iterator[Loss]:
    """Compare a slide's stored record with the one that a run asks for."""
    if old.fingerprint != new.fingerprint:
        if os.path.realpath(old.path or "") == os.path.realpath(new.path or ""):
            yield Loss("changed file", "the slide's file has changed")
        else:
            was_in = os.path.dirname(old.path or "")
            yield Loss("other scan", f"they are of another scan with the same id, from {was_in}")
        return
    if old.mpp != new.mpp:
        yield Loss("settings", f"their resolution is {old.mpp:g} µm per pixel, not {new.mpp:g}")
    if old.regions != new.regions:
        yield Loss(
            "settings", f"they were made {'with other' if old.regions else 'without'} --regions"
        )
    if old.tissue_rules != new.tissue_rules:
        words = f"their tissue detection is version {old.tissue_rules}, not {new.tissue_rules}"
        yield Loss("update" if update else "settings", words)
    if old.reading_rules != new.reading_rules:
        yield Loss("update", "only where an earlier release read the slide differently")
    if old.tissue and new.tissue:
        stored, asked = (TileFilters(**each.model_dump()) for each in (old.tissue, new.tissue))
        yield from filter_losses(stored, asked)


def filter_losses(stored: TileFilters, asked: TileFilters) -> Iterator[Loss]:
    """Name each stored filter that is asked to be otherwise."""
    wanted = asked.known()
    for name, value in stored.known().items():
        if wanted.get(name, value) != value:
            was, now = in_words(value), in_words(wanted[name])
            yield Loss("settings", f"their --{name.replace('_', '-')} is {was}, not {now}")
