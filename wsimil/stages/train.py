"""`wsimil train`: from a store and labels to a cross-validated ensemble and its report."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from wsimil import settings as groups
from wsimil.cluster.connect import shared
from wsimil.cohort.plan import plan, split
from wsimil.errors import some
from wsimil.jobs.training import check_memory, measure_training_slides, read_moments, train_and_test
from wsimil.jobs.variations import measure_shifts
from wsimil.keywords import TrainKeywords
from wsimil.logs import log_warnings, logged
from wsimil.outcome import Outcome
from wsimil.outputs.model import check_model_folder, is_finished, locked_for_training
from wsimil.report.model import Study, model_outcome, work_warnings, write_model
from wsimil.settings import (
    Architecture,
    Compute,
    Features,
    Fitting,
    PathLike,
    Settings,
    Splitting,
    lists_settings,
)
from wsimil.store.bag_set import BagSet
from wsimil.store.store import Store
from wsimil.training.candidates import candidates
from wsimil.training.cross_validation import CrossValidation

log = logging.getLogger(__name__)


@lists_settings(groups.TRAIN)
def train(
    store: PathLike,
    *,
    labels: PathLike,
    out: PathLike,
    config: PathLike | None = None,
    **settings: Unpack[TrainKeywords],
) -> Outcome:
    """Cross-validate a classifier on a store's features, and save it in `out` with its report.

    The outcome's table holds the out-of-fold predictions.
    """
    chosen, opened = Settings(groups.TRAIN, config, settings), Store(Path(store))
    features = BagSet.open(opened, opened.encoder(chosen[Features].encoder), opened.known_ids())
    return train_on(features, Path(labels), Path(out).absolute(), chosen)


def train_on(features: BagSet, labels: Path, out: Path, chosen: Settings) -> Outcome:
    """Train on some of a store's slides, unless `out` has that model already."""
    work = CrossValidation(
        candidates=candidates(chosen[Architecture]),
        features=features,
        plan=plan(labels, features.ids, chosen, features.failed),
        out=out,
        fitting=chosen[Fitting],
        splitting=chosen[Splitting],
    )
    check_model_folder(out)
    with logged(out, "train"), locked_for_training(out):
        work.plan.cohort.log_reading()
        if work.fitting.colour_invariance:
            shifts, failed = measure_shifts(features, list(work.training_slides), chosen[Compute])
            work = replace(work, shifts=shifts, unshifted=failed)
        warnings = work_warnings(work)
        log_warnings(warnings)
        if is_finished(out, work.report_key(warnings)):
            log.info("%s is already trained on these slides with these settings.", out)
        else:
            write_model(_cross_validate(work, chosen[Compute]))
        return model_outcome(out, already_logged=warnings)


def _cross_validate(work: CrossValidation, compute: Compute) -> Study:
    with shared(compute, "model", sum(len(fold.members) for fold in work.plan.folds)) as compute:
        check_memory(work, compute)
        moments, damaged = read_moments(work, compute)
        if damaged:
            features = work.features.without(damaged)
            replanned = split(work.plan.cohort, work.splitting, features.failed)
            work = replace(work, features=features, plan=replanned)
        work.plan.log_summary()
        log.info("Training %s.", some(work.candidates))
        trained, held_out = train_and_test(work, moments, compute)
        measures = measure_training_slides(work, moments, compute)
    return Study(work=work, trained=trained, held_out=held_out, moments=moments, measures=measures)
