"""`wsimil tile`, `embed` and `fetch`: from slides to a store."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wsimil import settings as groups
from wsimil.cluster import allocation
from wsimil.cluster.connect import Work
from wsimil.cluster.runner import run_tasks
from wsimil.cluster.task import Failure
from wsimil.embedding.cards import identify
from wsimil.embedding.timing import Clock, account
from wsimil.errors import InputError
from wsimil.settings import (
    DEFAULT_ENCODER,
    Annotating,
    Compute,
    Encoding,
    Inference,
    Intake,
    PathLike,
    Settings,
    Sharing,
    Tiling,
    Tissue,
)
from wsimil.slides.annotations import check_classes, find_annotations
from wsimil.slides.find import Slides, Source, find_slides
from wsimil.stages.outcome import Outcome, logged, report_failure
from wsimil.stages.slide_job import Done, SlideJob
from wsimil.stages.status import slide_row
from wsimil.store.records import EncoderCard, StoreManifest
from wsimil.store.store import Store

log = logging.getLogger(__name__)


def tile(
    slides: Slides, *, out: PathLike, config: PathLike | None = None, **settings: object
) -> Outcome:
    """Find each slide's tissue, and store the coordinates of its tiles in `out`."""
    chosen = Settings(groups.TILE, config, settings)
    return fill_store(Path(out), find_slides(slides), chosen[Tiling], (), chosen)


def embed(
    slides: Slides, *, out: PathLike, config: PathLike | None = None, **settings: object
) -> Outcome:
    """Store every tile's features in `out`, tiling first where needed. Done slides are skipped."""
    chosen = Settings(groups.EMBED, config, settings)
    sources = find_slides(slides)
    return fill_store(Path(out), sources, chosen[Tiling], encoders(chosen, Path(out)), chosen)


def fetch(*, config: PathLike | None = None, **settings: object) -> list[str]:
    """Download and check encoders' weights, for machines without a network. Returns their names."""
    cards = encoders(Settings(groups.FETCH, config, settings), None)
    for card in cards:
        log.info("%s is ready, as %s.", card.source, card.name)
    return [card.name for card in cards]


def encoders(chosen: Settings, out: Path | None) -> list[EncoderCard]:
    """Identify the encoders that were asked for; else the store's; else the default."""
    encoding, weights = chosen[Encoding], chosen[Inference].weights
    if weights and len(encoding.encoder) > 1:
        raise InputError("--weights fits one encoder. Give the others as folders, or run twice.")
    is_store = out is not None and (out / StoreManifest.FILE).exists()
    held = Store(out).encoders() if out and is_store else {}
    if held and not (encoding.given() or weights):
        return list(held.values())
    cards = [
        held.get(source) or identify(source, weights, encoding.stage, afresh=out is None)
        for source in encoding.encoder or [DEFAULT_ENCODER]
    ]
    return list({card.name: card for card in cards}.values())


def fill_store(
    out: Path,
    sources: list[Source],
    tiling: Tiling,
    cards: Sequence[EncoderCard],
    chosen: Settings,
) -> Outcome:
    """Bring the slides in a store up to date, with features of `cards` if there are any."""
    compute, intake, annotating = chosen[Compute], chosen[Intake], chosen[Annotating]
    if compute.device == "cuda" and not (compute.scheduler or compute.slurm or compute.client):
        allocation.gpus("cuda")
    drawn = find_annotations(intake.regions, (s.id for s in sources)) if intake.regions else {}
    if drawn:
        check_classes(drawn.values(), annotating)
    store = Store.prepare(out, tiling)
    store.ledger.ask((source.id for source in sources), (card.name for card in cards))
    if shard := chosen[Sharing].shard:
        index, count = map(int, shard.split("/"))
        sources = sources[index % count :: count]
    shared = (store.manifest.tiling or tiling, chosen[Tissue], intake, annotating)
    inference = chosen[Inference]
    jobs = [SlideJob(store, s, *shared, drawn.get(s.id), (*cards,), inference) for s in sources]
    title = "embed" if cards else "tile"
    with logged(store.root, title):
        start = time.monotonic()
        done, failed = _work_through(title, [job for job in jobs if not job.is_done()], compute)
        rows = [slide_row(store, s.id, [c.name for c in cards], failed.get(s.id)) for s in sources]
        for row in rows:
            if row["slide_id"] in done and row["warnings"]:
                log.warning("%s: %s", row["slide_id"], row["warnings"])
        _summarise(store, list(done.values()), len(sources), len(failed), time.monotonic() - start)
    return Outcome(store.root, rows, failed)


def _work_through(
    title: str, jobs: list[SlideJob], compute: Compute
) -> tuple[dict[str, Done], dict[str, str]]:
    """Run the jobs. Slides that another run holds come last, and are then waited for."""
    done, failed, said = {}, {}, set[str]()
    pending = {job.source.id: job for job in jobs}
    while pending:
        busy = {}
        kind: Work = "embed" if title == "embed" else "light"
        for name, result in run_tasks(title, SlideJob.run, pending, compute, kind):
            if isinstance(result, Failure):
                failed[name] = report_failure(name, result)
                pending[name].store.ledger.note(name, result.message)
            elif result.busy:
                busy[name] = replace(pending[name], wait=True)
            elif result.changed:
                done[name] = result
                log.debug("%s done", name)
                for note in set(result.notes) - said:
                    log.info("%s", note)
                    said.add(note)
        pending = busy
    return done, dict(sorted(failed.items()))


def _summarise(store: Store, done: list[Done], total: int, failed: int, seconds: float) -> None:
    counts = f"{len(done)} done, {total - len(done) - failed} done before, {failed} failed"
    log.info("Slides: %s. Store: %s (tissue masks in masks/).", counts, store.root)
    if tiles := sum(each.tiles for each in done):
        clock = Clock()
        for each in done:
            clock.update(each.clock)
        log.info("%s tiles in %.0f s: %.1f a second.", f"{tiles:,}", seconds, tiles / seconds)
        log.info("%s", account(clock, on_gpu=any(each.on_gpu for each in done)))
