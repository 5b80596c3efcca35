"""`metrics.json` of a model or of results."""

import json
from pathlib import Path
from typing import Any, Self

from wsimil.base.errors import InputError
from wsimil.files.records import Record
from wsimil.files.writing import write_json
from wsimil.messages.warning import WarningRecord
from wsimil.outputs import upgrades
from wsimil.settings import TaskName
from wsimil.targets.scored import Compared, Figures, Interval


class Mistake(Record):
    """A slide whose predicted class is not its label."""

    slide_id: str
    label: str
    prediction: str
    probability: float
    site: str


class ClassDetails(Record):
    """The part of the metrics that only classification has."""

    classes: list[str]
    thresholds: dict[str, float]
    confusion: list[list[int]]
    calibration_error: float
    mistakes: list[Mistake]
    by_class: dict[str, Figures] = {}
    """With more than two classes, each against the rest. `n` counts the class's own slides."""


class RiskGroups(Record):
    """The patients above the threshold of risk, against those below."""

    patients: dict[str, int]
    events: dict[str, int]
    log_rank_p: float | None
    hazard_ratio: Interval | None


class SurvivalDetails(Record):
    """The part of the metrics that only survival has."""

    risk_groups: RiskGroups
    auc_by_time: dict[str, Interval]


class Difference(Interval):
    """One figure minus another on the same cases, with a two-sided p-value."""

    p_value: float


class CovariateComparison(Record):
    """What the slide adds to some clinical columns."""

    columns: list[str]
    missing: dict[str, int] = {}
    """The number of cases that lack each column."""
    clinical: Figures
    slide: Figures
    both: Figures
    added_by_slide: Difference | None
    """In the headline figure: both, minus the clinical columns alone."""
    added_by_covariates: Difference | None


class FoldChoice(Record):
    """The weights that a fold gave the candidates, and its calibration."""

    weights: dict[str, float]
    scale: float
    shift: list[float]
    losses: dict[str, float]


class TrainingDetails(Record):
    """The part of the metrics that only a cross-validation has."""

    baselines: dict[str, Figures]
    choices: dict[str, FoldChoice]
    settings: dict[str, Any]
    candidates: dict[str, dict[str, Any]]
    versions: dict[str, str]
    covariates: CovariateComparison | None = None


class Performance(Record):
    """The figures of some predictions, for all slides and for parts of them."""

    compared: Compared = Compared.POOLED
    """Which cases the figures of ranking compare, here and in every part but `pooled`."""
    slides: Figures
    pooled: Figures | None = None
    """The same slides with all sites pooled, if `slides` guards against site."""
    uncalled: int = 0
    """The predictions whose call is withheld. They count only in the figures that need no call."""
    patients: Figures | None
    mean_over_folds: Figures | None
    folds: dict[str, Figures]
    folds_overlap: bool
    sites: dict[str, Figures]
    site_predicts_label: Interval | None
    how_computed: str = ""


class Metrics(Record):
    """All that a report says of predictions against their labels."""

    task: TaskName = "classes"
    summary: str
    warnings: list[WarningRecord]
    performance: Performance
    classification: ClassDetails | None = None
    survival: SurvivalDetails | None = None
    subgroups: dict[str, dict[str, Figures]] = {}
    """The figures for each value of each column."""
    training: TrainingDetails | None = None
    failed: dict[str, str]
    notes: list[str]
    methods: str

    def as_dict(self) -> dict[str, Any]:
        """Return the stored form, which is flat."""
        stored = {"format": 2, **self.model_dump(mode="json")}
        for part in ("performance", "classification", "survival", "training"):
            stored |= stored.pop(part) or {}
        return stored

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Read the stored form."""
        if stored["format"] == 1:
            stored = upgrades.metrics_from_1(stored)
        marks = {"classification": "confusion", "survival": "risk_groups", "training": "baselines"}
        parts = {part: stored for part, mark in marks.items() if mark in stored}
        parts["performance"] = stored
        return cls.model_validate(stored | parts)

    def write(self, folder: Path, **more: object) -> None:
        """Write `metrics.json`, with `more` beside the metrics."""
        write_json(folder / "metrics.json", self.as_dict() | more)


def read_metrics(folder: Path) -> tuple[Metrics, list[dict[str, Any]]]:
    """Return a folder's metrics and, for a model, its out-of-fold predictions."""
    path = folder / "metrics.json"
    try:
        stored = json.loads(path.read_bytes())
        return Metrics.from_dict(stored), stored.get("predictions", [])
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path} is damaged. Delete it, and run the command again.") from None
