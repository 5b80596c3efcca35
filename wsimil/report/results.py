"""The files that describe a results folder as a whole."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from wsimil.cohort.cohort import Cohort
from wsimil.evaluation.assessment import assess, class_details, performance_warnings, summary
from wsimil.logs import log_warnings
from wsimil.outcome import Outcome
from wsimil.outputs.metrics import MapEvaluation, Metrics, read_metrics
from wsimil.outputs.results import Prediction, ResultsManifest
from wsimil.report.methods import INTERVALS
from wsimil.report.pages import write_results_report
from wsimil.tables import write_csv
from wsimil.targets.scored import Scored, ScoredSlide
from wsimil.targets.target import Target

log = logging.getLogger(__name__)


def write_results(
    out: Path, results: ResultsManifest, cohort: Cohort | None, failed: Mapping[str, str]
) -> Outcome:
    """Score the predictions if there are labels, and write the tables and the report."""
    for stale in ("metrics.json", "patients.csv", "evaluation.json", "evaluation.csv"):
        (out / stale).unlink(missing_ok=True)
    if cohort and cohort.has_patients:
        _write_patients(out / "patients.csv", results)
    log_warnings(cohort.left_over if cohort else ())
    warnings = results.warnings
    if cohort and (scored := _scored(results)):
        metrics = _metrics(results, scored, cohort)
        metrics.write(out)
        if not all(scored.folds):  # out of fold, these figures are those that training has logged
            log.info("%s", metrics.summary)
            warnings = metrics.warnings
    log_warnings(warnings)
    return rewrite_results(out, results, failed)


def rewrite_results(out: Path, results: ResultsManifest, failed: Mapping[str, str]) -> Outcome:
    """Write `predictions.csv`, the report and, last, `results.json`."""
    rows = [_table_row(results.target, row) for row in results.slides]
    write_csv(out / "predictions.csv", list(rows[0]), rows)
    metrics = read_metrics(out)[0] if (out / "metrics.json").exists() else None
    write_results_report(
        out,
        results,
        metrics=metrics,
        scored=_scored(results) if metrics else None,
        evaluation=MapEvaluation.read(out),
    )
    results.write(out)
    report = out / "report.html"
    log.info("Results for %d of %d slides: %s", len(results.predicted), len(rows), report)
    return Outcome(
        path=out,
        rows=rows,
        failed=dict(sorted(failed.items())),
        metrics=metrics.as_dict() if metrics else None,
        report=report,
    )


def _metrics(results: ResultsManifest, scored: Scored, cohort: Cohort) -> Metrics:
    target = results.target
    performance = assess(target, scored, has_patients=cohort.has_patients)
    slides = "slides, each out of fold" if all(scored.folds) else "labelled slides"
    return Metrics(
        summary=summary(target, scored, performance, slides),
        warnings=[
            *results.warnings,
            *cohort.warnings,
            *performance_warnings(target, scored, performance),
        ],
        performance=performance,
        classification=class_details(scored, target.outputs, results.thresholds),
        failed={r.slide_id: r.warnings[0].message for r in results.slides if r.status == "failed"},
        notes=[*cohort.notes, *cohort.left_over],
        methods=(
            f"Slides were classified by the ensemble {results.model_key} on features of "
            f"{results.encoder}. Its calibration and thresholds were frozen in training, and its "
            f"own report has the settings. {INTERVALS} {performance.how_computed}"
        ),
    )


def _table_row(target: Target, row: Prediction) -> dict[str, Any]:
    return {
        "slide_id": row.slide_id,
        "patient_id": row.patient_id,
        "status": row.status,
        **target.columns(row.probabilities, row.prediction),
        "n_tiles": row.n_tiles,
        "fold": row.fold,
        "warnings": "; ".join(each.message for each in row.warnings),
        "label": row.label,
        "distance": row.distance,
    }


def _scored(results: ResultsManifest) -> Scored | None:
    rows = [row for row in results.predicted if row.label]
    # If some slides were held out, only they count: the others were trained on by every member.
    rows = [row for row in rows if row.fold] or rows
    slides = [
        ScoredSlide(
            id=row.slide_id,
            patient=row.patient_id or row.slide_id,
            site=row.site,
            fold=row.fold,
            label=results.target.read_label(row.label),
            values=row.probabilities,
            thresholds=results.thresholds_of(row),
        )
        for row in rows
    ]
    return Scored.of(slides) if slides else None


def _write_patients(path: Path, results: ResultsManifest) -> None:
    target, by_patient, rows = results.target, defaultdict(list), []
    for row in results.slides:
        if row.patient_id:
            by_patient[row.patient_id].append(row)
    for patient, slides in by_patient.items():
        done = [row for row in slides if row.status == "done"]
        labels = {row.label for row in slides} - {""}
        cells: dict[str, Any] = {
            "patient_id": patient,
            "n_slides": len(done),
            "n_failed": len(slides) - len(done),
            "label": min(labels) if len(labels) == 1 else "",
        }
        if done:
            values = np.mean([row.probabilities for row in done], 0).tolist()
            cells |= target.columns(values, target.decide(values, results.thresholds_of(done[0])))
        rows.append(cells)
    columns = ["patient_id", *target.columns([], ""), "n_slides", "n_failed", "label"]
    write_csv(path, columns, rows)
