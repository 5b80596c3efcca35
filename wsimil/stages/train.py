"""`wsimil train`: from a store and labels to a cross-validated ensemble and its report."""

import json
import logging
import shutil
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from wsimil import settings as groups
from wsimil.cluster.connect import shared
from wsimil.cluster.task import Failure
from wsimil.cohort.plan import Plan, plan
from wsimil.errors import InputError, SlideError, some
from wsimil.files import digest
from wsimil.settings import (
    Architecture,
    Compute,
    Features,
    Fitting,
    PathLike,
    Settings,
    Splitting,
)
from wsimil.stages.cross_validation import CrossValidation, TrainedFold, all_or_nothing
from wsimil.stages.member_job import SurveyJob
from wsimil.stages.model_report import Study, write_findings
from wsimil.stages.outcome import Outcome, logged, report_failure
from wsimil.store.bag import Bag
from wsimil.store.records import EncoderCard
from wsimil.store.store import Store
from wsimil.training.candidates import candidates
from wsimil.training.moments import Familiar, Moments
from wsimil.training.saved import FoldRecord, ModelManifest, SeenSlide

log = logging.getLogger(__name__)

_SLIDES_A_SURVEY = 50


def train(
    store: PathLike,
    *,
    labels: PathLike,
    out: PathLike,
    config: PathLike | None = None,
    **settings: object,
) -> Outcome:
    """Cross-validate a classifier on a store's features, and save it in `out` with its report.

    The outcome's table holds the out-of-fold predictions.
    """
    chosen, out = Settings(groups.TRAIN, config, settings), Path(out).absolute()
    candidates(chosen[Architecture])
    opened = Store(Path(store))
    card = opened.encoder(chosen[Features].encoder)
    return train_on(opened, card, opened.known_ids(), Path(labels), out, chosen)


def train_on(
    store: Store, card: EncoderCard, ids: Collection[str], labels: Path, out: Path, chosen: Settings
) -> Outcome:
    """Train on some of a store's slides."""
    bags, lost = _open_bags(store, card, ids)
    first = plan(labels, ids, chosen, lost)
    if (out / ModelManifest.FILE).exists():
        ModelManifest.read(out)  # one from a later release is not ours to replace
    elif out.is_dir() and any(out.glob("*.json")) and not (out / "members").exists():
        raise InputError(f"{out} holds something other than a model. Choose another folder.")
    with logged(out, "train"):
        first.cohort.tell()
        try:
            with FileLock(out / ".lock", timeout=0):
                return _train(store, card, bags, lost, first, labels, out, chosen)
        except Timeout:
            raise InputError(f"Another run is training into {out}. Wait for it to end.") from None


def _open_bags(
    store: Store, card: EncoderCard, ids: Collection[str]
) -> tuple[dict[str, Bag], dict[str, str]]:
    bags, lost = {}, {}
    for slide_id in sorted(ids):
        try:
            bags[slide_id] = store.bag(slide_id, card.name)
        except SlideError as error:
            lost[slide_id] = str(error)
    return bags, lost


def _train(
    store: Store,
    card: EncoderCard,
    bags: dict[str, Bag],
    lost: dict[str, str],
    planned: Plan,
    labels: Path,
    out: Path,
    chosen: Settings,
) -> Outcome:
    fitting, seed, tried = chosen[Fitting], chosen[Splitting].seed, candidates(chosen[Architecture])

    def key_of(plan: Plan) -> str:
        versions = [bags[slide].version for case in plan.cases for slide in case.slides]
        cases, folds = ([asdict(x) for x in each] for each in (plan.cases, plan.folds))
        recipes = {name: asdict(candidate) for name, candidate in tried.items()}
        return digest(
            card.name, versions, plan.classes, cases, folds, recipes, fitting.model_dump(), seed
        )

    if outcome := _finished(out, key_of(planned)):
        log.info("%s is already trained on these slides with these settings.", out)
        return _with_failures(outcome, planned, lost)
    if fitting.sample_tiles:
        log.warning(
            "Training sees %d tiles of a bag at a time, and may miss small lesions.",
            fitting.sample_tiles,
        )
    slides = [slide for case in planned.cases for slide in case.slides]
    with shared(chosen[Compute], "model", sum(len(f.members) for f in planned.folds)) as compute:
        moments, damaged = _survey(store, card, slides, compute)
        if damaged:
            lost = lost | damaged
            planned = plan(labels, bags.keys() | lost.keys(), chosen, lost)
        for line in (*planned.describe(), f"Training {some(tried)}."):
            log.info("%s", line)
        by_case = [Moments.pooled([moments[s] for s in case.slides]) for case in planned.cases]
        work = CrossValidation(
            *(store, card.name, out, key_of(planned), planned.cases, by_case, planned.folds),
            *(tried, fitting, seed),
        )
        trained = work.fit(compute)
        probabilities = work.held_out(trained, compute)
    manifest = _manifest(work, planned, trained, card, bags, moments, chosen)
    failed = {s: cause for s, cause in lost.items() if s in planned.cohort.labelled}
    (out / ModelManifest.FILE).unlink(missing_ok=True)
    write_findings(
        Study(work, planned.cohort, manifest, trained, probabilities, bags, failed, chosen)
    )
    manifest.write(out)
    _tidy(out, manifest)
    outcome = _finished(out, manifest.key)
    assert outcome
    return _with_failures(outcome, planned, lost)


def _survey(
    store: Store, card: EncoderCard, slides: list[str], compute: Compute
) -> tuple[dict[str, Moments], dict[str, str]]:
    parts = (slides[i : i + _SLIDES_A_SURVEY] for i in range(0, len(slides), _SLIDES_A_SURVEY))
    jobs = {f"reading from {part[0]} on": SurveyJob(store, card.name, part) for part in parts}
    results = all_or_nothing("read", SurveyJob.run, jobs, compute)
    found = {slide: result for name in jobs for slide, result in results[name].items()}
    return (
        {slide: result for slide, result in found.items() if isinstance(result, Moments)},
        {slide: result for slide, result in found.items() if isinstance(result, str)},
    )


def _manifest(
    work: CrossValidation,
    planned: Plan,
    trained: list[TrainedFold],
    card: EncoderCard,
    bags: dict[str, Bag],
    moments: dict[str, Moments],
    chosen: Settings,
) -> ModelManifest:
    seen = [work.cases[i] for i in sorted({i for fold in work.folds for i in fold.seen})]
    familiar = Familiar.of(np.array([moments[s].mean for case in seen for s in case.slides]))
    return ModelManifest(
        key=work.key,
        classes=planned.classes,
        thresholds=np.mean([each.thresholds for each in trained], 0).tolist(),
        tiling=work.store.manifest.tiling,
        encoder=card,
        bag=chosen[Splitting].bag,
        members=[member for each in trained for member in each.members],
        folds={
            each.fold.name: FoldRecord(
                held_out=[slide for i in each.fold.test for slide in work.cases[i].slides],
                thresholds=each.thresholds,
            )
            for each in trained
        },
        trained_on={
            slide: SeenSlide(
                patient_id=case.patient if planned.cohort.has_patients else None,
                fingerprint=bags[slide].slide.fingerprint,
                features=bags[slide].features.checksum,
            )
            for case in seen
            for slide in case.slides
        },
        familiar_centre=familiar.centre.tolist(),
        familiar_spread=familiar.spread.tolist(),
        familiar_limit=familiar.limit,
    )


def _tidy(out: Path, manifest: ModelManifest) -> None:
    """Remove the members of earlier models, and the candidates that were not chosen."""
    kept = {out / member.file for member in manifest.members}
    for folder in (out / "members").iterdir():
        if folder.is_dir() and folder.name != manifest.key:
            shutil.rmtree(folder)
    for file in set((out / "members" / manifest.key).iterdir()) - kept:
        file.unlink()


def _finished(out: Path, key: str) -> Outcome | None:
    """Return the outcome of the model in `out`, if it is whole and has this key."""
    try:
        manifest = ModelManifest.read(out)
        manifest.check_files(out)
        metrics: dict[str, Any] = json.loads((out / "metrics.json").read_bytes())
    except (InputError, FileNotFoundError, ValueError):
        return None
    if manifest.key != key or not all(
        (out / n).exists() for n in ("report.html", "predictions.csv")
    ):
        return None
    return Outcome(out, metrics.pop("predictions"), {}, metrics, out / "report.html")


def _with_failures(outcome: Outcome, planned: Plan, lost: dict[str, str]) -> Outcome:
    for slide_id in sorted(lost.keys() & planned.cohort.labelled.keys()):
        outcome.failed[slide_id] = report_failure(slide_id, Failure(lost[slide_id]))
    assert outcome.metrics
    log.info("%s", outcome.metrics["summary"])
    for doubt in outcome.metrics["doubts"]:
        log.warning("%s", doubt)
    log.info("Model report: %s", outcome.report)
    return outcome
