"""Which members a cross-validation needs, and how they become one model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from wsimil.cohort.cohort import stratified
from wsimil.cohort.plan import Plan
from wsimil.cohort.splits import Fold
from wsimil.errors import WsimilError
from wsimil.models.bag_model import BagModel
from wsimil.outputs import keys
from wsimil.outputs.distribution import TrainingDistribution
from wsimil.outputs.members import member_notes
from wsimil.outputs.model import FoldRecord, MemberRecord, ModelManifest, TrainingSlide
from wsimil.recipe import Recipe
from wsimil.settings import Fitting, OperatingPoint, Splitting
from wsimil.store.bag_set import BagSet
from wsimil.store.moments import Moments
from wsimil.store.shifts import FeatureShifts
from wsimil.targets.operating_point import mean_on_logit_scale, thresholds_at
from wsimil.targets.scored import Labels
from wsimil.training.blending import Blend, blend, by_case, has_learned
from wsimil.training.candidates import Candidate
from wsimil.training.colour_shifts import Shifts, colour_shifts
from wsimil.training.costs import USUAL_LAYERS, FoldCost, fold_costs
from wsimil.training.tasks import Cases
from wsimil.training.workspace import MemberId, Workspace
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
    dropped: list[str]
    """The candidates that were far behind after a few epochs, and were trained no further."""
    thresholds: list[float]
    learned: bool

    @property
    def priors(self) -> list[float]:
        return self.blend.calibration.priors


@dataclass(frozen=True, kw_only=True)
class CrossValidation:
    """Everything that decides a model. Members are saved under its `key`, so a rerun resumes."""

    features: BagSet
    plan: Plan
    out: Path
    candidates: dict[str, Candidate]
    fitting: Fitting
    operating_point: OperatingPoint
    shifts: Mapping[str, FeatureShifts] = field(default_factory=dict)
    """How the features of some slides move when their tiles are changed."""
    unshifted: Mapping[str, str] = field(default_factory=dict)
    """Why that could not be found for other slides."""

    @property
    def splitting(self) -> Splitting:
        return self.plan.splitting

    @property
    def networks(self) -> dict[str, Candidate]:
        """The candidates that are trained by gradient steps."""
        return {name: each for name, each in self.candidates.items() if not each.is_ridge}

    @cached_property
    def key(self) -> str:
        return keys.model_key(
            plan=self.plan,
            bags=self.features.bags,
            candidates={name: each.identity for name, each in self.candidates.items()},
            fitting=self.fitting,
            seed=self.splitting.seed,
            shifted=self.shifts,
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
        return keys.report_key(
            self.key, self.plan, recipe=self.recipe, warnings=warnings, point=self.operating_point
        )

    def case_moments(self, moments: Mapping[str, Moments]) -> list[Moments]:
        """Pool the slides' feature moments by case."""
        return [Moments.pooled([moments[s] for s in case.slides]) for case in self.plan.cases]

    @property
    def workspace(self) -> Workspace:
        return Workspace(folder=self.out / "members" / f"{self.key}-work")

    @cached_property
    def sizes(self) -> list[int]:
        """The number of tiles of each case."""
        bags = self.features.bags
        return [sum(len(bags[slide]) for slide in case.slides) for case in self.plan.cases]

    @cached_property
    def costs(self) -> list[FoldCost]:
        """Each fold's time and memory, and whether it trains on short lists."""
        candidates = self.networks.values()
        whole = self.fitting.whole_bags or self.fitting.sample_tiles is not None
        layers = (each.options.get("widths", USUAL_LAYERS) for each in candidates)
        return fold_costs(
            self.plan.folds,
            self.sizes,
            strata=len(self.plan.target.strata),
            width=self.features.encoder.width,
            layers=max(layers, key=sum, default=()),
            epochs=self.fitting.epochs,
            whole_bags=whole or not candidates or not all(each.short_lists for each in candidates),
        )

    def cases(self, indices: Iterable[int]) -> Cases:
        """Return some cases, in a form that can be handed to a worker."""
        indices = list(indices)
        cases = stratified([self.plan.cases[index] for index in indices], self.plan.target)
        return Cases(
            store=self.features.store,
            encoder=self.features.encoder.name,
            by_index=dict(zip(indices, cases, strict=True)),
        )

    def colour_shifts(self, indices: Iterable[int]) -> Shifts:
        """Return the shifts that members who train on these cases are augmented with."""
        slides = (slide for index in indices for slide in self.plan.cases[index].slides)
        return colour_shifts(self.shifts, slides, self.features.encoder.width)

    def members(self, fold: int, candidates: Iterable[str]) -> list[MemberId]:
        """Return a fold's members of some candidates."""
        splits = range(len(self.plan.folds[fold].members))
        return [MemberId(fold=fold, split=s, candidate=name) for name in candidates for s in splits]

    def member_file(self, member: MemberId) -> str:
        """Return where a finished member is saved, relative to the model's folder."""
        return f"members/{self.key}/{member}.safetensors"

    def is_saved(self, member: MemberId) -> bool:
        return member_notes(self.out / self.member_file(member)) is not None

    def contenders(self, fold: int) -> list[str]:
        """Return a fold's candidates, but for those that a saved member records as dropped."""
        files = (self.out / self.member_file(m) for m in self.members(fold, self.networks))
        dropped = next(filter(None, map(member_notes, files)), {}).get("dropped", [])
        return [name for name in self.candidates if name not in dropped]

    def validation(self, fold: int) -> tuple[list[int], Labels]:
        """Return the cases that any member of a fold validates on, and their labels."""
        cases = self.plan.folds[fold].validated
        return cases, self.plan.labels[cases]

    def blend_folds(self) -> list[TrainedFold]:
        """Choose and calibrate each fold's ensemble, once all members are trained."""
        return [self._blend(number, fold) for number, fold in enumerate(self.plan.folds)]

    def manifest(
        self,
        trained: Sequence[TrainedFold],
        moments: Mapping[str, Moments],
        report_key: str,
    ) -> ModelManifest:
        """Describe the model that is made of all folds' ensembles."""
        cases, bags = self.plan.cases, self.features.bags
        means = np.array([moments[slide].mean for slide in self.training_slides])
        distribution = TrainingDistribution.of(means)
        thresholds = [each.thresholds for each in trained]
        return ModelManifest(
            key=self.key,
            report_key=report_key,
            task=self.plan.target.task,
            label_columns=self.plan.cohort.label_columns,
            classes=self.plan.target.outputs,
            thresholds=mean_on_logit_scale(thresholds)
            if self.operating_point.asked
            else np.mean(thresholds, 0).tolist(),
            learned=any(each.learned for each in trained),
            operating_point=self.operating_point,
            tiling=self.recipe.tiling,
            encoder=self.features.encoder,
            recipe=self.recipe,
            exact_evidence=all(model.additive for model in self._models),
            linear=all(model.linear for model in self._models),
            bag=self.splitting.bag,
            members=[member for each in trained for member in each.members],
            folds={
                each.fold.name: FoldRecord(
                    held_out=[slide for index in each.fold.test for slide in cases[index].slides],
                    thresholds=each.thresholds,
                    priors=each.priors,
                    learned=each.learned,
                )
                for each in trained
            },
            trained_on={
                slide: TrainingSlide(
                    patient_id=patient if self.plan.cohort.has_patients else None,
                    fingerprint=bags[slide].slide.fingerprint,
                    features=bags[slide].features.checksum,
                    site=self.plan.cohort.entries[slide].site,
                    signature=distribution.signature(moments[slide]),
                )
                for slide, patient in self.training_slides.items()
            },
            familiar_centre=distribution.centre.tolist(),
            familiar_spread=distribution.spread.tolist(),
            familiar_limit=distribution.limit,
        )

    @cached_property
    def _models(self) -> list[BagModel]:
        """An untrained model of each candidate, to ask for its properties."""
        sizes = self.features.encoder.width, len(self.plan.target.outputs)
        return [candidate.make(*sizes) for candidate in self.candidates.values()]

    def _notes(self, file: str) -> dict[str, Any]:
        if (notes := member_notes(self.out / file)) is None:
            raise WsimilError(f"{self.out / file} was lost or damaged during training. Run again.")
        return notes

    def _blend(self, number: int, fold: Fold) -> TrainedFold:
        files = {
            name: [self.member_file(member) for member in self.members(number, [name])]
            for name in self.contenders(number)
        }
        notes = {file: self._notes(file) for name in files for file in files[name]}
        outputs = {
            file: {int(case): values for case, values in each["logits"].items()}
            for file, each in notes.items()
        }
        val, labels = self.validation(number)
        target = self.plan.target
        chosen = blend(
            target,
            {name: by_case((outputs[file] for file in files[name]), val) for name in files},
            labels,
            linear=all(model.linear for model in self._models),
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
            if name in self.networks
        ]
        thresholds = chosen.calibration.priors
        if self.operating_point.asked:
            probabilities = target.values(chosen.validation_outputs)
            thresholds = thresholds_at(self.operating_point, probabilities, labels)
        dropped = [name for name in self.candidates if name not in files]
        return TrainedFold(
            fold=fold,
            blend=chosen,
            members=members,
            curves=curves,
            dropped=dropped,
            thresholds=thresholds,
            learned=has_learned(target, chosen.validation_outputs, labels),
        )
