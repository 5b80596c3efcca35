"""The labelled predictions of a model's cross-validation, or of a results folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wsimil.base.errors import InputError
from wsimil.cohort.sites import site_proof
from wsimil.outputs.metrics import read_metrics
from wsimil.outputs.model import ModelManifest
from wsimil.outputs.results import ResultsManifest
from wsimil.targets.scored import Scored, ScoredSlide
from wsimil.targets.target import Target


@dataclass(frozen=True, kw_only=True)
class Run:
    """Predictions that can be scored."""

    folder: Path
    target: Target
    scored: Scored


def read_runs(folders: Sequence[Path]) -> dict[str, Run]:
    """Read several runs. Each is named by as much of its path as tells it from the others."""
    paths = list(dict.fromkeys(folder.resolve() for folder in folders))
    if len(paths) < 2:
        raise InputError("Give two or more different folders, of models or of results, to compare.")
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        names = ["/".join(path.parts[-depth:]) for path in paths]
        if len(set(names)) == len(names):
            break
    return {name: read_run(path) for name, path in zip(names, paths, strict=True)}


def read_run(folder: Path) -> Run:
    """Read a model's or results' folder, or the model in a folder that `run` wrote."""
    if (folder / ResultsManifest.FILE).exists():
        results = ResultsManifest.read(folder)
        if not (scored := results.scored()):
            raise InputError(
                f"{folder} has no labelled slide that is new to its model. Run `wsimil predict` "
                "again with --labels, and on training slides with --out-of-fold."
            )
        if any(scored.folds) and not results.fold_thresholds:
            raise InputError(
                f"{folder} is from an earlier release, and lacks its folds' thresholds. "
                "Give its model's folder instead, or run `wsimil predict` again."
            )
        return Run(folder=folder, target=results.target, scored=scored)
    if (folder / "model" / ModelManifest.FILE).exists():
        return read_run(folder / "model")
    model = ModelManifest.read(folder)
    rows = read_metrics(folder)[1] if (folder / "metrics.json").exists() else []
    names = model.classes if model.target.gives_value else [f"p_{name}" for name in model.classes]
    slides = [
        ScoredSlide(
            id=row["slide_id"],
            patient=row["patient_id"] or row["slide_id"],
            group=row.get("group", ""),
            site=row["site"],
            new_site=row.get("new_site", False),
            called=model.folds[row["fold"]].learned,
            fold=row["fold"],
            label=model.target.read_label(str(row["label"])),
            values=[row[name] for name in names],
            thresholds=model.folds[row["fold"]].thresholds,
            priors=model.folds[row["fold"]].priors,
        )
        for row in rows
        if row["status"] == "done"
    ]
    if not slides:
        raise InputError(
            f"{folder} has no out-of-fold predictions. Give the folder that `train` wrote, or the "
            "results of `predict --labels`."
        )
    return Run(
        folder=folder, target=model.target, scored=site_proof(model.target, Scored.of(slides))
    )
