"""From predictions and their labels to figures, by slide, patient, fold and site."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wsimil.cohort.splits import deal
from wsimil.evaluation.baselines import site_alone
from wsimil.evaluation.bootstrap import estimate, headline
from wsimil.outputs.metrics import ClassDetails, Mistake, Performance
from wsimil.targets import class_figures
from wsimil.targets.classes import OneAgainstRest
from wsimil.targets.scored import Figures, Interval, Scored
from wsimil.targets.target import Target
from wsimil.warning import WarningKind, WarningRecord, warning

_SITE_AUC = 0.6
_SITE_FOLDS = 5
_MISTAKES = 10


def by_patient(scored: Scored) -> Scored | None:
    """Average each patient's slides. A patient whose slides differ in label has no row."""
    rows = defaultdict(list)
    for row, key in enumerate(zip(scored.patients, scored.folds, strict=True)):
        rows[key].append(row)
    agreeing = [own for own in rows.values() if (scored.labels[own] == scored.labels[own[0]]).all()]
    if not agreeing:
        return None
    first = scored[np.array([own[0] for own in agreeing])]
    means = np.array([scored.values[own].mean(0) for own in agreeing])
    return replace(first, ids=first.patients, values=means)


def assess(target: Target, scored: Scored, *, has_patients: bool) -> Performance:
    """Compute the figures for all slides, and for each fold and site."""
    patients = by_patient(scored) if has_patients else None
    folds, sites = scored.by_fold(), sorted(set(scored.sites.tolist()) - {""})
    return Performance(
        slides=estimate(target, scored),
        patients=estimate(target, patients) if patients else None,
        mean_over_folds=estimate(target, scored, by_fold=True) if len(folds) > 1 else None,
        folds={name: estimate(target, fold) for name, fold in folds.items()},
        folds_overlap=scored.overlapping,
        sites={site: estimate(target, scored[scored.sites == site]) for site in sites},
        site_predicts_label=_site_effect(target, scored) if len(sites) > 1 else None,
        how_computed=target.how_figures_are_computed(scored),
    )


def performance_warnings(
    target: Target, scored: Scored, performance: Performance
) -> list[WarningRecord]:
    """Return the warnings that the figures themselves call for."""
    found = []
    site = performance.site_predicts_label
    if site and site.value >= _SITE_AUC and site.low > 0.5:
        message = (
            f"Site predicts the label: site alone gives an AUC of {site.value:.2f}. A model can "
            "exploit a hospital's stain or scanner. Only folds grouped by site "
            "(--group-by site), or slides from new sites, show what holds elsewhere."
        )
        found.append(warning(WarningKind.SITE_PREDICTS_LABEL, message))
    return found + target.warnings(scored, performance.slides)


def summary(target: Target, scored: Scored, performance: Performance, slides: str) -> str:
    """Say the result in a sentence or two. `slides` describes what was scored."""
    figures = performance.slides
    patients = f" from {figures.patients:,} patients," if performance.patients else ""
    return f"On {figures.n:,} {slides},{patients} the model {target.summary(scored, figures)}"


def class_details(scored: Scored, classes: list[str], thresholds: Sequence[float]) -> ClassDetails:
    """Return the confusion matrix, the calibration error and the most confident mistakes."""
    predicted = class_figures.predicted(scored.values, scored.thresholds)
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, (scored.labels, predicted), 1)
    wrong = np.flatnonzero(predicted != scored.labels)
    wrong = wrong[np.argsort(scored.values[wrong, scored.labels[wrong]], kind="stable")]
    return ClassDetails(
        classes=classes,
        thresholds=dict(zip(classes, thresholds, strict=True)),
        confusion=confusion.tolist(),
        calibration_error=class_figures.calibration_error(scored),
        mistakes=[
            Mistake(
                slide_id=scored.ids[row],
                label=classes[scored.labels[row]],
                prediction=classes[predicted[row]],
                probability=scored.values[row, predicted[row]],
                site=scored.sites[row],
            )
            for row in wrong[:_MISTAKES]
        ],
        by_class=_by_class(scored, classes) if len(classes) > 2 else {},
    )


def _by_class(scored: Scored, classes: list[str]) -> dict[str, Figures]:
    found = {}
    for index in class_figures.evaluated_classes(scored):
        own = scored[scored.labels == index]
        counts = {"n": len(set(own.ids)), "patients": len(set(own.patients))}
        figures = estimate(OneAgainstRest(classes, index), scored)
        found[classes[index]] = figures.model_copy(update=counts)
    return found


def _site_effect(target: Target, scored: Scored) -> Interval | None:
    """Score a prediction from site alone. It has its own folds, since folds by site hide it."""
    once = scored[np.unique(scored.ids, return_index=True)[1]]
    strata = [target.stratum(label) for label in once.labels]
    folds = np.array(deal(strata, once.patients.tolist(), _SITE_FOLDS, seed=0))
    if len(set(folds)) < 2:
        return None
    values = np.zeros_like(once.values)
    for fold in set(folds):
        train, test = (np.flatnonzero(side).tolist() for side in (folds != fold, folds == fold))
        values[test, : once.labels.max() + 1] = site_alone(once.sites, once.labels, train, test)
    same_prior = np.full_like(values, 1 / values.shape[1])  # these folds are stratified
    return headline(target, estimate(target, replace(once, values=values, thresholds=same_prior)))
