"""What training found: the model's `predictions.csv`, `metrics.json` and `report.html`."""

import platform
from collections import defaultdict
from dataclasses import asdict, dataclass
from importlib.metadata import version
from itertools import starmap
from typing import Any

import numpy as np

from wsimil.cohort.cohort import Cohort
from wsimil.errors import counted, some
from wsimil.files import write_json
from wsimil.report.pages import write_model_report
from wsimil.settings import Architecture, Fitting, Settings, Splitting
from wsimil.stages.cross_validation import CrossValidation, TrainedFold
from wsimil.store.bag import Bag
from wsimil.store.store import describe
from wsimil.tables import write_csv
from wsimil.training import baselines, fit
from wsimil.training.assessment import assess, summary
from wsimil.training.calibration import call
from wsimil.training.metrics import Scored, estimate
from wsimil.training.moments import Floats
from wsimil.training.saved import ModelManifest

_LIBRARIES = ("wsimil", "torch", "timm", "numpy", "scikit-learn", "zarr", "openslide-bin")


@dataclass(frozen=True)
class Study:
    """A finished cross-validation."""

    work: CrossValidation
    cohort: Cohort
    manifest: ModelManifest
    trained: list[TrainedFold]
    probabilities: list[Floats]
    bags: dict[str, Bag]
    failed: dict[str, str]
    chosen: Settings

    def scored(self, probabilities: list[Floats]) -> Scored:
        """Give each slide of each fold its case's probabilities."""
        rows = [
            (
                slide,
                case.patient,
                case.site,
                each.fold.name,
                case.label,
                p,
                call(p, each.thresholds),
            )
            for each, of_fold in zip(self.trained, probabilities, strict=True)
            for case, p in zip((self.work.cases[i] for i in each.fold.test), of_fold, strict=True)
            for slide in case.slides
        ]
        return Scored(*map(np.array, zip(*rows, strict=True)))


def write_findings(study: Study) -> None:
    """Judge the out-of-fold predictions, and write the three files."""
    classes, out = study.manifest.classes, study.work.out
    scored = study.scored(study.probabilities)
    thresholds = {name: fold.thresholds for name, fold in study.manifest.folds.items()}
    compared = _baselines(study)
    doubts = _doubts(study, scored, compared)
    metrics = assess(scored, classes, thresholds, doubts, has_patients=study.cohort.has_patients)
    metrics |= {
        "summary": summary(metrics, "slides that it was not trained on"),
        "thresholds": dict(zip(classes, study.manifest.thresholds, strict=True)),
        "baselines": compared,
        "choices": {each.fold.name: asdict(each.blend) for each in study.trained},
        "failed": study.failed,
        "notes": [*study.cohort.notes, *study.cohort.left_over],
        "methods": _methods(study),
        "settings": {
            name: value
            for group in (Splitting, Fitting)
            for name, value in study.chosen[group].model_dump(mode="json").items()
        },
        "candidates": {name: asdict(each) for name, each in study.work.candidates.items()},
        "versions": {"python": platform.python_version(), **{n: version(n) for n in _LIBRARIES}},
    }
    rows = [
        {
            "slide_id": str(scored.ids[row]),
            "patient_id": str(scored.patients[row]) if study.cohort.has_patients else "",
            "status": "done",
            "label": classes[scored.labels[row]],
            "prediction": classes[scored.called[row]],
            **{f"p_{c}": float(p) for c, p in zip(classes, scored.probabilities[row], strict=True)},
            "n_tiles": len(study.bags[str(scored.ids[row])]),
            "fold": str(scored.folds[row]),
            "site": str(scored.sites[row]),
        }
        for row in np.argsort(scored.ids, kind="stable")
    ]
    columns = list(rows[0])
    entries = study.cohort.entries
    rows += [{"slide_id": s, "status": "failed", "label": entries[s].label} for s in study.failed]
    write_csv(out / "predictions.csv", columns, rows)
    write_json(out / "metrics.json", metrics | {"predictions": rows})
    curves = [curve for each in study.trained for curve in each.curves]
    write_model_report(out / "report.html", metrics, scored, curves)


def _baselines(study: Study) -> dict[str, Any]:
    work = study.work
    labels, sites = (np.array([getattr(c, name) for c in work.cases]) for name in ("label", "site"))
    means = np.array([moments.mean for moments in work.moments])
    found = {"mean_features": [baselines.mean_features(means, labels, f) for f in work.folds]}
    if len(set(sites)) > 1:
        found["site_alone"] = [
            baselines.site_alone(sites, labels, f.seen, f.test) for f in work.folds
        ]
    scored = {name: study.scored(probabilities) for name, probabilities in found.items()}
    return {
        name: estimate(each) | {"mean_over_folds": estimate(each, by_fold=True)["auc"]}
        for name, each in scored.items()
    }


def _doubts(study: Study, scored: Scored, compared: dict[str, Any]) -> list[str]:
    doubts = []
    ours, simple = estimate(scored)["auc"], compared["mean_features"]["auc"]
    if ours and simple and simple["value"] > ours["value"] and simple["low"] > 0.5:
        doubts.append(
            f"Logistic regression on each slide's mean feature does better, with an AUC of "
            f"{simple['value']:.3f}."
        )
    doubts += study.cohort.doubts
    same: dict[str, dict[str, str]] = defaultdict(dict)
    for case in study.work.cases:
        for slide in case.slides:
            same[study.bags[slide].features.checksum][case.patient] = slide
    if twins := [" = ".join(slides.values()) for slides in same.values() if len(slides) > 1]:
        doubts.append(f"The same slide appears under two patients, which can leak: {some(twins)}.")
    stale = study.work.store.ledger.failures().keys() & set(scored.ids.tolist())
    if stale:
        doubts.append(
            f"The latest run failed on {some(sorted(stale))}; earlier features were used."
        )
    if missing := [*study.failed, *study.cohort.absent]:
        doubts.append(counted("Left out of the figures, as failed or not found", missing))
    used = {i for fold in study.work.folds for i in (*fold.seen, *fold.test)}
    if unused := [case.id for i, case in enumerate(study.work.cases) if i not in used]:
        doubts.append(counted("Labelled cases that are in none of the given splits", unused))
    if sample := study.work.fitting.sample_tiles:
        doubts.append(
            f"Training saw {sample} tiles of a bag at a time, which can lose small lesions."
        )
    return doubts


def _features(study: Study) -> str:
    card = study.manifest.encoder
    if not card.digest:
        return f"Features ({card.name}, {card.width} values a tile) came from another tool."
    used = [study.bags[slide] for case in study.work.cases for slide in case.slides]
    precisions = sorted({bag.features.precision for bag in used if bag.features.precision})
    tissue = sorted({f"{bag.slide.tissue.min_tissue:.0%}" for bag in used if bag.slide.tissue})
    return (
        f"Tissue was cut into {describe(study.manifest.tiling)} (at least {some(tissue)} tissue), "
        f"resized to {card.input_px} px and encoded with {card.source} ({card.name}, "
        f"{card.width} values, {some(precisions)})."
    )


def _option(name: str, value: object) -> str:
    if isinstance(value, bool):
        return f"{'with' if value else 'without'} {name}"
    shown = "-".join(map(str, value)) if isinstance(value, tuple) else value
    return f"{name.replace('_', ' ')} {shown}"


def _methods(study: Study) -> str:
    work, splitting = study.work, study.chosen[Splitting]
    given = splitting.splits or splitting.fold_column
    how = "given folds, checked for patients on both sides" if given else "stratified folds"
    networks = "; ".join(
        f"{c.network} ({', '.join(starmap(_option, c.options.items()))}, noise {c.noise:g}, "
        f"{c.start} start)"
        for c in work.candidates.values()
    )
    choice = (
        "Networks whose validation loss was within two standard errors of the best were averaged. "
        if study.chosen[Architecture].model == "auto"
        else ""
    )
    calibration = (
        "A scale and a shift of the logits were fitted on the validation cases, and each class's "
        "threshold is its frequency among the fold's training cases."
        if study.trained[0].blend.losses
        else "Probabilities were not calibrated, and the likeliest class was called."
    )
    patients = (
        f"of {len({case.patient for case in work.cases})} patients"
        if study.cohort.has_patients
        else "without patient ids, each taken for a patient"
    )
    return (
        f"{_features(study)} {sum(len(case.slides) for case in work.cases)} slides {patients}, "
        f"as one bag a {splitting.bag}, "
        f"were split into {len(work.folds)} {how}, grouped by {splitting.group_by} (seed "
        f"{splitting.seed}). Within each fold's training cases, {len(work.folds[0].members)} "
        "members of each network were fitted, each on standardised features with Gaussian noise, "
        f"and with validation cases set aside: {networks}. A witness start sets the first layer "
        "from a matched filter that is fitted on the training bags. Training used AdamW (rate "
        f"{work.fitting.learning_rate:g}, decay {fit.WEIGHT_DECAY:g}), a class-balanced loss and a "
        f"running average of the weights, for at most {work.fitting.epochs} epochs, and kept the "
        f"epoch with the lowest validation loss. {choice}{calibration} Test cases took no part in "
        "any of this. Intervals are 95 % percentile intervals of 1,000 bootstrap samples of "
        "patients, without the variation of training itself. A patient gets the mean probability "
        "of their slides."
    )
