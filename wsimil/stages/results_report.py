"""The files that describe a results folder as a whole."""

import json
import logging
from collections import defaultdict
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from wsimil.cohort.cohort import Cohort
from wsimil.errors import counted
from wsimil.files import write_json
from wsimil.heatmaps.results import Prediction, ResultsManifest
from wsimil.report.pages import write_results_report
from wsimil.stages.outcome import Outcome
from wsimil.tables import write_csv
from wsimil.training.assessment import assess, summary
from wsimil.training.calibration import call
from wsimil.training.metrics import Scored
from wsimil.training.saved import ModelManifest

log = logging.getLogger(__name__)


def write_results(
    out: Path,
    results: ResultsManifest,
    model: ModelManifest,
    cohort: Cohort | None,
    failed: dict[str, str],
) -> Outcome:
    """Score the predictions if there are labels, and write the tables and the report."""
    thresholds = {"": model.thresholds} | {name: f.thresholds for name, f in model.folds.items()}
    for stale in ("metrics.json", "patients.csv", "evaluation.json", "evaluation.csv"):
        (out / stale).unlink(missing_ok=True)
    if cohort and cohort.has_patients:
        _write_patients(out / "patients.csv", results, thresholds)
    for note in cohort.left_over if cohort else ():
        log.warning("%s", note)
    if cohort and (scored := _scored(results)):
        doubts = [*_doubts(results, cohort), *cohort.doubts]
        metrics = assess(
            scored, results.classes, thresholds, doubts, has_patients=cohort.has_patients
        )
        on = "slides, each out of fold" if all(scored.folds) else "labelled slides"
        metrics |= {
            "summary": summary(metrics, on),
            "thresholds": dict(zip(results.classes, model.thresholds, strict=True)),
            "failed": {r.slide_id: r.warnings[0] for r in results.slides if r.status == "failed"},
            "notes": [*cohort.notes, *cohort.left_over],
            "methods": (
                f"Slides were classified by the ensemble {model.key} on features of "
                f"{results.encoder}. Its calibration and thresholds were frozen in training, and "
                "its own report has the settings. Intervals are 95 % percentile intervals of 1,000 "
                "bootstrap samples of patients. A patient gets the mean of their slides."
            ),
        }
        write_json(out / "metrics.json", metrics)
        if not all(scored.folds):  # out of fold, training has just said the same
            log.info("%s", metrics["summary"])
            for doubt in metrics["doubts"]:
                log.warning("%s", doubt)
    else:
        for doubt in _doubts(results, None):
            log.warning("%s", doubt)
    return rewrite_results(out, results, failed)


def rewrite_results(out: Path, results: ResultsManifest, failed: dict[str, str]) -> Outcome:
    """Write `predictions.csv`, the report and, last, `results.json`."""
    rows = [_row(row, results.classes) for row in results.slides]
    write_csv(out / "predictions.csv", list(rows[0]), rows)
    metrics, evaluation = (
        json.loads(path.read_bytes()) if path.exists() else None
        for path in (out / "metrics.json", out / "evaluation.json")
    )
    write_results_report(out, results, metrics, _scored(results) if metrics else None, evaluation)
    results.write(out)
    done = sum(row.status == "done" for row in results.slides)
    log.info("Results for %d of %d slides: %s", done, len(rows), out / "report.html")
    return Outcome(out, rows, dict(sorted(failed.items())), metrics, out / "report.html")


def _row(row: Prediction, classes: list[str]) -> dict[str, Any]:
    return {
        **row.model_dump(include={"slide_id", "patient_id", "status", "prediction"}),
        **{f"p_{name}": p for name, p in zip_longest(classes, row.probabilities)},
        **row.model_dump(include={"n_tiles", "fold"}),
        "warnings": "; ".join(row.warnings),
        "label": row.label,
    }


def _scored(results: ResultsManifest) -> Scored | None:
    rows = [row for row in results.slides if row.label and row.status == "done"]
    # Beside slides that were held out, those that every member trained on would only flatter.
    rows = [row for row in rows if row.fold] or rows
    index = results.classes.index
    cells = [
        (
            r.slide_id,
            r.patient_id or r.slide_id,
            r.site,
            r.fold,
            index(r.label),
            r.probabilities,
            index(r.prediction),
        )
        for r in rows
    ]
    return Scored(*map(np.array, zip(*cells, strict=True))) if cells else None


def _doubts(results: ResultsManifest, cohort: Cohort | None) -> list[str]:
    def having(start: str) -> list[str]:
        return [r.slide_id for r in results.slides if any(w.startswith(start) for w in r.warnings)]

    kinds = {
        "No test of the model, since training saw the slide or its patient": having("seen in"),
        "Unlike the training slides, so their predictions are less sure": having("unlike"),
        "Slides with no prediction": [r.slide_id for r in results.slides if r.status == "failed"],
        "Labelled slides that were not found": cohort.absent if cohort else [],
    }
    return [counted(what, ids) for what, ids in kinds.items() if ids]


def _write_patients(
    path: Path, results: ResultsManifest, thresholds: dict[str, list[float]]
) -> None:
    slides = defaultdict(list)
    for row in results.slides:
        if row.patient_id:
            slides[row.patient_id].append(row)
    names, rows = [f"p_{name}" for name in results.classes], []
    for patient, own in slides.items():
        done, labels = [r for r in own if r.status == "done"], {r.label for r in own} - {""}
        cells: dict[str, Any] = {"patient_id": patient, "n_slides": len(done)}
        cells |= {
            "n_failed": len(own) - len(done),
            "label": min(labels) if len(labels) == 1 else "",
        }
        if done:
            p = np.mean([r.probabilities for r in done], 0)
            cells["prediction"] = results.classes[call(p, thresholds[done[0].fold])]
            cells |= dict(zip(names, p.tolist(), strict=True))
        rows.append(cells)
    write_csv(path, ["patient_id", "prediction", *names, "n_slides", "n_failed", "label"], rows)
