"""From predictions and their labels to `metrics.json`, with the reasons to doubt them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wsimil.cohort.splits import deal
from wsimil.errors import counted
from wsimil.training.baselines import site_alone
from wsimil.training.calibration import call
from wsimil.training.metrics import Scored, calibration_error, estimate

_FEW_PATIENTS = 20
_SITE_AUC = 0.6
_MISTAKES = 10
_BOUNDED = ("AUC", "sensitivity", "specificity")
_FLAT = 0.01


def by_patient(scored: Scored, thresholds: Mapping[str, list[float]]) -> Scored | None:
    """Average each patient's slides. A patient whose slides differ in label has no row."""
    rows = defaultdict(list)
    for row, key in enumerate(zip(scored.patients, scored.folds, strict=True)):
        rows[key].append(row)
    agreed = [own for own in rows.values() if len(set(scored.labels[own])) == 1]
    if not agreed:
        return None
    first = scored[np.array([own[0] for own in agreed])]
    means = np.array([scored.probabilities[own].mean(0) for own in agreed])
    called = [call(p, thresholds[fold]) for p, fold in zip(means, first.folds, strict=True)]
    return replace(first, ids=first.patients, probabilities=means, called=np.array(called))


def assess(
    scored: Scored,
    classes: Sequence[str],
    thresholds: Mapping[str, list[float]],
    doubts: Sequence[str],
    *,
    has_patients: bool,
) -> dict[str, Any]:
    """Judge one prediction for each slide. `thresholds` are by fold, and were fitted elsewhere."""
    patients = by_patient(scored, thresholds) if has_patients else None
    folds = sorted(set(scored.folds.tolist()) - {""}, key=lambda name: (len(name), name))
    sites = set(scored.sites.tolist()) - {""}
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, (scored.labels, scored.called), 1)
    metrics = {
        "format": 1,
        "classes": list(classes),
        "slides": estimate(scored),
        "patients": patients and estimate(patients),
        "mean_over_folds": estimate(scored, by_fold=True) if len(folds) > 1 else None,
        "folds": {fold: estimate(scored[scored.folds == fold]) for fold in folds},
        "folds_overlap": scored.overlapping,
        "sites": {site: estimate(scored[scored.sites == site]) for site in sorted(sites)},
        "site_predicts_label": _site_effect(scored) if len(sites) > 1 else None,
        "confusion": confusion.tolist(),
        "calibration_error": calibration_error(scored),
        "mistakes": _mistakes(scored, classes),
    }
    return metrics | {"doubts": [*_doubts(metrics, scored, classes), *doubts]}


def _site_effect(scored: Scored) -> Any:
    """Return the AUC of site alone. Its folds are its own, since those by site would hide it."""
    once = scored[np.unique(scored.ids, return_index=True)[1]]
    folds = np.array(deal(once.labels.tolist(), once.patients.tolist(), 5, seed=0))
    if len(set(folds)) < 2:
        return None
    guess = np.zeros_like(once.probabilities)
    for fold in set(folds):
        train, test = (np.flatnonzero(side).tolist() for side in (folds != fold, folds == fold))
        guess[test, : once.labels.max() + 1] = site_alone(once.sites, once.labels, train, test)
    return estimate(replace(once, probabilities=guess))["auc"]


def _mistakes(scored: Scored, classes: Sequence[str]) -> list[dict[str, Any]]:
    wrong = np.flatnonzero(scored.called != scored.labels)
    wrong = wrong[np.argsort(scored.probabilities[wrong, scored.labels[wrong]], kind="stable")]
    return [
        {
            "slide_id": str(scored.ids[row]),
            "label": classes[scored.labels[row]],
            "prediction": classes[scored.called[row]],
            "probability": float(scored.probabilities[row, scored.called[row]]),
            "site": str(scored.sites[row]),
        }
        for row in wrong[:_MISTAKES]
    ]


def _doubts(metrics: dict[str, Any], scored: Scored, classes: Sequence[str]) -> list[str]:
    auc, site, doubts = metrics["slides"]["auc"], metrics["site_predicts_label"], []
    if auc is None:
        doubts.append("The scored slides are all of one class, so there is no AUC.")
    elif auc["low"] <= 0.5:
        doubts.append(
            "As far as these slides show, nothing was learned: the AUC's interval does not lie "
            "above 0.5, which is what guessing gives."
        )
    if site and site["value"] >= _SITE_AUC and site["low"] > 0.5:
        doubts.append(
            f"Site predicts the label: site alone gives an AUC of {site['value']:.2f}. A model can "
            "score by recognising a hospital's stain or scanner. Only folds grouped by site "
            "(--group-by site), or slides from new sites, show what holds elsewhere."
        )
    counts = Counter(label for _, label in set(zip(scored.patients, scored.labels, strict=True)))
    if few := [
        f"{counts[c]} for {name}" for c, name in enumerate(classes) if counts[c] < _FEW_PATIENTS
    ]:
        doubts.append(f"There are few patients ({', '.join(few)}), so the figures are rough.")
    found = {name: metrics["slides"][name.lower()] for name in _BOUNDED}
    if perfect := [name for name, figure in found.items() if figure and figure["low"] == 1]:
        doubts.append(
            "A bootstrap cannot show the uncertainty of a figure with no error in it, so the truth "
            f"may lie below these intervals: {', '.join(perfect)}."
        )
    if flat := [fold for fold in metrics["folds"] if _is_flat(scored[scored.folds == fold])]:
        doubts.append(
            counted("Folds that learned nothing, and give all slides about one probability", flat)
            + " More training cases, or another --model, may help."
        )
    return doubts


def _is_flat(scored: Scored) -> bool:
    varied = len(scored.ids) > 3 and len(set(scored.labels)) > 1
    return varied and bool(np.ptp(scored.probabilities, 0).max() < _FLAT)


def summary(metrics: dict[str, Any], on: str) -> str:
    """Say the result in plain words."""
    found = metrics["slides"]
    whose = f" from {found['patients']:,} patients," if metrics["patients"] else ""
    words = f"On {found['n']:,} {on},{whose} the model"
    if not (auc := found["auc"]):
        right = np.trace(metrics["confusion"]) / np.sum(metrics["confusion"])
        return f"{words} calls {right:.0%} rightly."
    words += (
        f" has an AUC of {auc['value']:.3f} (95 % interval {auc['low']:.3f} to {auc['high']:.3f})."
    )
    if len(metrics["classes"]) > 2:
        right = found["balanced_accuracy"]["value"]
        return f"{words} Averaged over the classes, it calls {right:.0%} of slides rightly."
    (negative, positive), rates = metrics["classes"], (found["sensitivity"], found["specificity"])
    return (
        f"{words} It finds {rates[0]['value']:.0%} of the {positive} slides, and calls "
        f"{rates[1]['value']:.0%} of the {negative} slides rightly."
    )
