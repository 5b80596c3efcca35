"""Which bags a model is to predict, and the table of their results."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wsimil.cohort.cohort import Cohort
from wsimil.evaluation.bag_audit import audit_bags
from wsimil.evaluation.domain_shift import cohort_shift_warnings, distance
from wsimil.evaluation.prediction_warnings import TrainingComparison, cohort_warnings
from wsimil.jobs.prediction import PredictJob
from wsimil.outputs.drawings import remove_drawings
from wsimil.outputs.model import ModelManifest
from wsimil.outputs.results import Prediction, ResultsManifest, SlideResult
from wsimil.settings import Drawing, OperatingPoint
from wsimil.store.bag_set import BagSet
from wsimil.warning import WarningKind, warning

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PredictionPlan:
    """A model, the stored bags that it is given, and their labels if there are any."""

    model: Path
    manifest: ModelManifest
    features: BagSet
    cohort: Cohort | None
    out: Path
    out_of_fold: bool
    thresholds: list[float] | None = None
    """The user's, in place of the model's."""

    def jobs(self) -> dict[str, PredictJob]:
        """Return a job for each slide or, if the model pools them, for each patient."""
        folds = self.manifest.fold_of_slides() if self.out_of_fold else {}
        return {
            name: PredictJob(
                model=self.model,
                model_key=self.manifest.key,
                store=self.features.store,
                encoder=self.features.encoder.name,
                slides=slides,
                fold=folds.get(slides[0]),
                out=self.out,
            )
            for name, slides in self._slides_by_bag().items()
        }

    def results(self, failed: Mapping[str, str], drawing: Drawing) -> ResultsManifest:
        """Gather the finished jobs' results, with a row for each failed slide too."""
        model, training = self.manifest, TrainingComparison(self.manifest)
        done = {s: self._decided(s) for s in self.features.ids if s not in failed}
        rows = [self._row(s, training, done.get(s) or failed[s]) for s in self.features.ids]
        return ResultsManifest(
            model=str(self.model),
            model_key=self.manifest.key,
            store=str(self.features.store.root),
            encoder=self.features.encoder.name,
            task=model.task,
            classes=model.classes,
            thresholds=self._thresholds_of(None),
            fold_thresholds={name: self._thresholds_of(name) for name in model.folds},
            fold_priors={
                name: fold.priors or fold.thresholds for name, fold in model.folds.items()
            },
            operating_point=OperatingPoint() if self.thresholds else model.operating_point,
            slides=rows,
            warnings=[
                *audit_bags(self.features.bags, self._strata(rows)),
                *cohort_warnings(self.manifest, rows, self.cohort.absent if self.cohort else []),
                *cohort_shift_warnings([training.deviations(each) for each in done.values()]),
            ],
            drawing=drawing,
        )

    def _thresholds_of(self, fold: str | None) -> list[float]:
        return self.thresholds or (self.manifest.folds[fold] if fold else self.manifest).thresholds

    def _decided(self, slide_id: str) -> SlideResult:
        """Return a slide's result, with the decision that this run's thresholds give."""
        result = SlideResult.require(folder := self.out / slide_id)
        decision = self.manifest.target.decide(
            result.probabilities, self._thresholds_of(result.fold)
        )
        if decision != result.prediction:
            remove_drawings(folder)
            result = result.model_copy(update={"prediction": decision})
            result.write(folder)
        return result

    def _strata(self, rows: Sequence[Prediction]) -> dict[str, str]:
        target = self.manifest.target
        labels = {
            r.slide_id: target.read_label(r.label) for r in rows if r.label and r.status == "done"
        }
        strata = target.stratify(np.array(list(labels.values()))) if labels else []
        return {
            slide: target.strata[stratum] for slide, stratum in zip(labels, strata, strict=True)
        }

    def _slides_by_bag(self) -> dict[str, list[str]]:
        cohort, ids = self.cohort, list(self.features.bags)
        if self.manifest.bag == "slide" or not (cohort and cohort.has_patients):
            if self.manifest.bag == "patient":
                log.warning(
                    "The model pools a patient's slides, but without patient ids each slide is "
                    "predicted alone. Give the ids with --labels; its labels may be empty."
                )
            return {slide_id: [slide_id] for slide_id in ids}
        groups = defaultdict(list)
        for slide_id in ids:
            name = slide_id
            if entry := cohort.entries.get(slide_id):
                # Training left a patient's unlabelled slides out of their bag, so they stay apart.
                name = f"patient {entry.patient}{'' if entry.label else ', unlabelled'}"
            groups[name].append(slide_id)
        return groups

    def _row(
        self, slide_id: str, training: TrainingComparison, result: SlideResult | str
    ) -> Prediction:
        """Return a slide's row, given its result or why it has none."""
        row = Prediction(slide_id=slide_id, status="failed")
        if self.cohort and (entry := self.cohort.entries.get(slide_id)):
            from_table = {
                "patient_id": entry.patient if self.cohort.has_patients else "",
                "label": entry.label,
                "site": entry.site,
            }
            row = row.model_copy(update=from_table)
        if isinstance(result, str):
            return row.model_copy(update={"warnings": [warning(WarningKind.FAILED, result)]})
        from_result = {
            "status": "done",
            "prediction": result.prediction,
            "probabilities": result.probabilities,
            "n_tiles": result.n_tiles,
            "fold": result.fold or "",
            "distance": round(distance(training.deviations(result)), 3),
            "warnings": training.warnings(result, self.features.bags[slide_id], row.patient_id),
        }
        return row.model_copy(update=from_result)
