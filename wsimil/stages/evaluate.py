"""`wsimil evaluate`: score heatmaps against annotations, and test that they are faithful."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from wsimil import settings as groups
from wsimil.cluster.runner import run_tasks
from wsimil.cluster.task import Failure, Task
from wsimil.errors import InputError, SlideError, some
from wsimil.files import write_json
from wsimil.heatmaps.drawing import place
from wsimil.heatmaps.results import Prediction, ResultsManifest, SlideResult
from wsimil.heatmaps.scoring import Match, froc, match
from wsimil.settings import Annotating, Compute, PathLike, Settings
from wsimil.slides.annotations import check_classes, drawn_area, find_annotations
from wsimil.stages.outcome import Outcome, logged, report_failure
from wsimil.stages.predict_job import PredictJob
from wsimil.stages.results_report import rewrite_results
from wsimil.store.store import Store
from wsimil.tables import write_csv
from wsimil.training import faithfulness as dropping
from wsimil.training.feeding import load_stored
from wsimil.training.members import cached_ensemble
from wsimil.training.saved import cached_manifest

log = logging.getLogger(__name__)

_Rows = dict[str, dict[str, Any]]
_AGREEMENT = {
    "member_spread": "spread of probabilities",
    "member_correlation": "correlation of evidence",
}
_COLUMNS = (
    *("slide_id", "prediction", "tile_auc", "dice", "lesions", "lesions_found", "false_positives"),
    *("area_evidence", "area_attention", "area_random", *_AGREEMENT),
)


def evaluate(
    results: PathLike,
    *,
    truth: PathLike | None = None,
    faithfulness: bool = False,
    config: PathLike | None = None,
    **settings: object,
) -> Outcome:
    """Judge the heatmaps of `results`, into `evaluation.json`, `evaluation.csv` and the report.

    `truth` holds lesions, named after their slides. With `faithfulness`, tiles are dropped from
    the most relevant down, which needs the model and the store where they were.
    """
    chosen, out = Settings(groups.EVALUATE, config, settings), Path(results).absolute()
    manifest = ResultsManifest.read(out)
    if not (truth or faithfulness):
        raise InputError("Ask for --truth FOLDER, --faithfulness, or both.")
    done = [row for row in manifest.slides if row.status == "done"]
    files = find_annotations(Path(truth), (row.slide_id for row in done)) if truth else {}
    check_classes(files.values(), chosen[Annotating])
    if faithfulness:
        cached_manifest(Path(manifest.model), manifest.model_key)
        Store(Path(manifest.store))
    rows = {row.slide_id: {"slide_id": row.slide_id, "prediction": row.prediction} for row in done}
    figures, failed = dict[str, Any](format=1), dict[str, str]()
    with logged(out, "evaluate"):
        if truth:
            jobs = _truth_jobs(out, manifest, done, files, chosen[Annotating])
            found = run_tasks("score", _TruthJob.run, jobs, chosen[Compute], "light")
            figures["truth"] = _against_truth(_successes(found, failed), rows)
        if faithfulness:
            light = manifest.model_copy(update={"slides": []})
            drops = {row.slide_id: _DropJob(out, row.slide_id, light) for row in done}
            curves = run_tasks("drop tiles", _DropJob.run, drops, chosen[Compute], "model")
            figures["faithfulness"] = _faithful(_successes(curves, failed), rows)
        write_csv(out / "evaluation.csv", _COLUMNS, rows.values())
        write_json(out / "evaluation.json", figures)
        written = rewrite_results(out, manifest, failed)
    return replace(written, rows=list(rows.values()), metrics=figures)


def _successes(found: Iterable[tuple[str, Any]], failed: dict[str, str]) -> dict[str, Any]:
    results = dict(sorted(found))
    failed |= {s: report_failure(s, r) for s, r in results.items() if isinstance(r, Failure)}
    return {s: result for s, result in results.items() if not isinstance(result, Failure)}


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def _said(figures: dict[str, float | None]) -> str:
    return ", ".join(f"{name} {value:.3f}" for name, value in figures.items() if value is not None)


@dataclass(frozen=True)
class _TruthJob:
    folder: Path
    name: str | None
    file: Path | None
    annotating: Annotating

    def run(self, task: Task) -> Match:
        result = SlideResult.require(self.folder)
        tiles = place(self.folder, result)
        area = drawn_area(self.file, tiles.plane, self.annotating) if self.file else None
        return match(tiles, self.name or result.usual_class, area or shapely.Polygon())


def _truth_jobs(
    out: Path,
    manifest: ResultsManifest,
    done: list[Prediction],
    files: dict[str, Path],
    annotating: Annotating,
) -> dict[str, _TruthJob]:
    """A slide without a file counts as free of lesions only if its label says so."""
    name = manifest.drawing.show_class or (
        manifest.classes[1] if len(manifest.classes) == 2 else None
    )
    known = [r for r in done if r.slide_id in files or (name and r.label not in ("", name))]
    if unknown := sorted({row.slide_id for row in done} - {row.slide_id for row in known}):
        log.warning(
            "%d slides have no annotations, and no label that rules lesions out. "
            "They are not scored: %s.",
            *(len(unknown), some(unknown)),
        )
    return {
        r.slide_id: _TruthJob(out / r.slide_id, name or r.label, files.get(r.slide_id), annotating)
        for r in known
    }


def _against_truth(matches: dict[str, Match], rows: _Rows) -> dict[str, Any]:
    for slide_id, each in matches.items():
        rows[slide_id] |= {
            "tile_auc": each.tile_auc,
            "dice": each.dice,
            "lesions": len(each.lesions),
            "lesions_found": int(np.isfinite(each.lesions).sum()),
            "false_positives": len(each.false_positives),
        }
    auc, dice = (_mean(getattr(m, name) for m in matches.values()) for name in ("tile_auc", "dice"))
    lesions = froc(list(matches.values()))
    words = _said({"tile AUC": auc, "Dice": dice, "FROC": lesions["mean"] if lesions else None})
    summary = f"Against the annotations of {len(matches)} slides: {words or 'no lesions'}."
    log.info("%s", summary)
    return {"summary": summary, "n": len(matches), "tile_auc": auc, "dice": dice, "froc": lesions}


@dataclass(frozen=True)
class _DropJob:
    out: Path
    slide_id: str
    manifest: ResultsManifest

    def run(self, task: Task) -> dropping.Faithfulness:
        result, manifest = SlideResult.require(self.out / self.slide_id), self.manifest
        model, store = (Path(manifest.model), manifest.model_key), Store(Path(manifest.store))
        job = PredictJob(*model, store, manifest.encoder, result.bag, result.fold, self.out)
        if not job.is_done():
            raise SlideError("its features have changed since. Run `wsimil predict` again.")
        bag = load_stored([store.bag(slide, manifest.encoder) for slide in result.bag])
        ensemble = cached_ensemble(*model, result.fold, task.device())
        return dropping.faithfulness(
            ensemble, bag, result.classes.index(result.prediction), task.tick
        )


def _faithful(found: dict[str, dropping.Faithfulness], rows: _Rows) -> dict[str, Any] | None:
    if not found:
        return None
    by_call = defaultdict(list)
    for slide_id, each in found.items():
        rows[slide_id] |= {f"area_{name}": dropping.area(c) for name, c in each.curves.items()}
        rows[slide_id] |= {name: getattr(each, name) for name in _AGREEMENT}
        by_call[rows[slide_id]["prediction"]].append(each.curves)

    def averaged(curves: list[dict[str, list[float]]]) -> dict[str, Any]:
        means = {name: np.mean([own[name] for own in curves], 0).tolist() for name in curves[0]}
        areas = {name: dropping.area(curve) for name, curve in means.items()}
        return {"n": len(curves), "curves": means, "areas": areas}

    figures = averaged([each.curves for each in found.values()])
    agreement = {n: _mean(getattr(each, n) for each in found.values()) for n in _AGREEMENT}
    between = _said({words: agreement[name] for name, words in _AGREEMENT.items()})
    summary = (
        "Mean probability of the predicted class while tiles are dropped, by order (lower is more "
        f"faithful): {_said(figures['areas'])}. Between the ensemble's members: {between}."
    )
    log.info("%s", summary)
    calls = {name: averaged(curves) for name, curves in sorted(by_call.items())}
    return figures | agreement | {"summary": summary, "shares": dropping.SHARES, "by_call": calls}
