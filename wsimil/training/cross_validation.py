"""Which members a cross-validation needs, and how they become one model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from wsimil.arrays import Floats
from wsimil.cohort.plan import Plan
from wsimil.cohort.splits import Fold
from wsimil.errors import WsimilError
from wsimil.outputs import keys
from wsimil.outputs.distribution import TrainingDistribution
from wsimil.outputs.members import member_notes
from wsimil.outputs.model import FoldRecord, MemberRecord, ModelManifest, TrainingSlide
from wsimil.recipe import Recipe
from wsimil.settings import Fitting, Splitting
from wsimil.store.bag_set import BagSet
from wsimil.store.moments import Moments
from wsimil.training.blending import Blend, blend
from wsimil.training.candidates import Candidate
from wsimil.training.inner_split import InnerSplit
from wsimil.warning import WarningRecord


@dataclass(frozen=True, kw_only=True)
class LearningCurve:
    """One member's losses, by epoch."""

    candidate: str
    train_loss: list[float]
    val_loss: list[float]
    kept_epoch: int


@dataclass(frozen=True, kw_only=True)
class TrainedFold:
    """A fold's ensemble, and how it was chosen."""

    fold: Fold
    blend: Blend
    members: list[MemberRecord]
    curves: list[LearningCurve]

    @property
    def thresholds(self) -> list[float]:
        return self.blend.calibration.thresholds


@dataclass(frozen=True, kw_only=True)
class CrossValidation:
    """Everything that decides a model. Members are saved under its `key`, so a rerun resumes."""

    features: BagSet
    plan: Plan
    out: Path
    candidates: dict[str, Candidate]
    fitting: Fitting
    splitting: Splitting

    @cached_property
    def key(self) -> str:
        return keys.model_key(
            plan=self.plan,
            bags=self.features.bags,
            candidates={
                name: (each.network, each.options, each.noise, each.start)
                for name, each in self.candidates.items()
            },
            fitting=self.fitting,
            seed=self.splitting.seed,
        )

    @property
    def slides(self) -> list[str]:
        """The slides of all labelled cases."""
        return [slide for case in self.plan.cases for slide in case.slides]

    @cached_property
    def training_slides(self) -> dict[str, str]:
        """The patient of each slide that any member is trained or validated on."""
        indices = sorted({index for fold in self.plan.folds for index in fold.seen})
        cases = (self.plan.cases[index] for index in indices)
        return {slide: case.patient for case in cases for slide in case.slides}

    @cached_property
    def recipe(self) -> Recipe:
        return Recipe.of_cohort([self.features.bags[s].recipe for s in self.training_slides])

    def report_key(self, warnings: Sequence[WarningRecord]) -> str:
        """Return the key of this model with a report that has these warnings."""
        return keys.report_key(self.key, self.plan, self.recipe, warnings)

    def case_moments(self, moments: Mapping[str, Moments]) -> list[Moments]:
        """Pool the slides' feature moments by case."""
        return [Moments.pooled([moments[s] for s in case.slides]) for case in self.plan.cases]

    def unfinished_splits(self, moments: Mapping[str, Moments]) -> dict[str, InnerSplit]:
        """Return the inner splits that lack a member, by a name for the log."""
        cases, by_case, splits = self.plan.cases, self.case_moments(moments), {}
        for number, fold in enumerate(self.plan.folds):
            for inner, (train, val) in enumerate(fold.members):
                files = {
                    self.out / self._member_file(number, inner, name): candidate
                    for name, candidate in self.candidates.items()
                }
                if all(map(member_notes, files)):
                    continue
                splits[f"fold {fold.name}, member {inner}"] = InnerSplit(
                    store=self.features.store,
                    encoder=self.features.encoder.name,
                    target=self.plan.target,
                    train={index: cases[index] for index in train},
                    val={index: cases[index] for index in val},
                    moments=Moments.pooled([by_case[index] for index in train]),
                    files=files,
                    fitting=self.fitting,
                    seed=(self.splitting.seed, number, inner),
                )
        return splits

    def blend_folds(self) -> list[TrainedFold]:
        """Choose and calibrate each fold's ensemble, once all members are trained."""
        return [self._blend(number, fold) for number, fold in enumerate(self.plan.folds)]

    def manifest(
        self,
        trained: Sequence[TrainedFold],
        moments: Mapping[str, Moments],
        warnings: Sequence[WarningRecord],
    ) -> ModelManifest:
        """Describe the model that is made of all folds' ensembles."""
        cases, bags = self.plan.cases, self.features.bags
        means = np.array([moments[slide].mean for slide in self.training_slides])
        distribution = TrainingDistribution.of(means)
        return ModelManifest(
            key=self.key,
            report_key=self.report_key(warnings),
            classes=self.plan.target.outputs,
            thresholds=np.mean([each.thresholds for each in trained], 0).tolist(),
            tiling=self.recipe.tiling,
            encoder=self.features.encoder,
            recipe=self.recipe,
            bag=self.splitting.bag,
            members=[member for each in trained for member in each.members],
            folds={
                each.fold.name: FoldRecord(
                    held_out=[slide for index in each.fold.test for slide in cases[index].slides],
                    thresholds=each.thresholds,
                )
                for each in trained
            },
            trained_on={
                slide: TrainingSlide(
                    patient_id=patient if self.plan.cohort.has_patients else None,
                    fingerprint=bags[slide].slide.fingerprint,
                    features=bags[slide].features.checksum,
                )
                for slide, patient in self.training_slides.items()
            },
            familiar_centre=distribution.centre.tolist(),
            familiar_spread=distribution.spread.tolist(),
            familiar_limit=distribution.limit,
        )

    def _member_file(self, fold: int, inner: int, candidate: str) -> str:
        return f"members/{self.key}/fold{fold}-{inner}-{candidate}.safetensors"

    def _notes(self, file: str) -> dict[str, Any]:
        if (notes := member_notes(self.out / file)) is None:
            raise WsimilError(f"{self.out / file} was lost or damaged during training. Run again.")
        return notes

    def _blend(self, number: int, fold: Fold) -> TrainedFold:
        files = {
            name: [self._member_file(number, inner, name) for inner in range(len(fold.members))]
            for name in self.candidates
        }
        notes = {file: self._notes(file) for name in files for file in files[name]}
        val = sorted({index for _, part in fold.members for index in part})
        chosen = blend(
            self.plan.target,
            {name: _validation_outputs([notes[f] for f in files[name]], val) for name in files},
            np.array([self.plan.cases[index].label for index in val]),
            linear=all(candidate.linear for candidate in self.candidates.values()),
        )
        kept = [(name, file) for name in chosen.weights for file in files[name]]
        members = [
            MemberRecord(
                file=file,
                checksum=notes[file]["checksum"],
                network=self.candidates[name].network,
                options=self.candidates[name].options,
                fold=fold.name,
                weight=chosen.weights[name] / (len(fold.members) * len(self.plan.folds)),
                scale=chosen.calibration.scale,
                shift=chosen.calibration.shift,
            )
            for name, file in kept
        ]
        curves = [
            LearningCurve(
                candidate=name,
                train_loss=notes[file]["train_loss"],
                val_loss=notes[file]["val_loss"],
                kept_epoch=notes[file]["epoch"],
            )
            for name, file in kept
        ]
        return TrainedFold(fold=fold, blend=chosen, members=members, curves=curves)


def _validation_outputs(notes: Sequence[Mapping[str, Any]], cases: Sequence[int]) -> Floats:
    """Return each case's outputs, averaged over the members that validated on it."""
    by_case = defaultdict(list)
    for member in notes:
        for case, outputs in member["logits"].items():
            by_case[int(case)].append(outputs)
    return np.array([np.mean(by_case[case], 0) for case in cases])
