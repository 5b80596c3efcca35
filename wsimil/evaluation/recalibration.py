"""Refit a model's calibration on a new site's labelled slides, and say when that would help."""

from dataclasses import dataclass, replace

import numpy as np

from wsimil.base.errors import InputError
from wsimil.cohort.dealing import deal
from wsimil.messages.warning import WarningKind, WarningRecord, warning
from wsimil.settings import OperatingPoint
from wsimil.targets.class_figures import predicted
from wsimil.targets.objective import Calibration
from wsimil.targets.operating_point import thresholds_at
from wsimil.targets.scored import Figures, Scored
from wsimil.targets.target import LabelKind, Target

LEAST_PATIENTS = 4
"""Of each class."""
_FOLDS = 10
_RANKING_HOLDS = 0.75
_LEAST_GAIN = 0.05
_LEAST_CORRECTED = 2


@dataclass(frozen=True, kw_only=True)
class Recalibration:
    """What is to be refitted."""

    target: Target
    operating_point: OperatingPoint
    linear: bool
    """See `BagModel.linear`. If not, only the thresholds can move."""

    def fit(self, scored: Scored) -> tuple[Calibration, list[float]]:
        """Return the calibration that is to follow the model's own, and the new thresholds."""
        outputs = self.target.outputs_of(scored.values) if self.linear else scored.values
        fit = self.target.calibrate(outputs, scored.labels, linear=self.linear)
        if not self.operating_point.asked:
            return fit, fit.priors
        values = self._applied(scored, fit, fit.priors).values
        return fit, thresholds_at(self.operating_point, values, scored.labels)

    def refitted(self, scored: Scored) -> Scored:
        """Return the predictions, calibrated on themselves."""
        return self._applied(scored, *self.fit(scored))

    def cross_validated(self, scored: Scored) -> Scored:
        """Return the predictions, each with a calibration that was fitted on other patients."""
        strata = self.target.stratify(scored.labels)
        for stratum, name in enumerate(self.target.strata):
            if (count := len(set(scored.patients[np.equal(strata, stratum)]))) < LEAST_PATIENTS:
                raise InputError(
                    f"Calibration needs at least {LEAST_PATIENTS} labelled patients of each class, "
                    f"and '{name}' has {count}. Label more slides, and predict again."
                )
        folds = np.array(deal(strata, scored.patients.tolist(), _FOLDS, seed=0))
        refitted = self.refitted(scored)
        values, thresholds = np.zeros_like(scored.values), np.zeros_like(scored.values)
        for test in (folds == fold for fold in set(folds)):
            part = self._applied(scored[test], *self.fit(scored[~test]))
            values[test], thresholds[test] = part.values, part.thresholds
        if self.target.label_kind is LabelKind.NUMBER:
            return replace(refitted, values=values)
        # Pooling the parts' scales would change the ranking, so their thresholds are moved instead.
        gaps = self.target.outputs_of(thresholds) - self.target.outputs_of(values)
        return replace(
            refitted, thresholds=self.target.values(self.target.outputs_of(refitted.values) + gaps)
        )

    def _applied(self, scored: Scored, fit: Calibration, thresholds: list[float]) -> Scored:
        outputs = fit.scale * self.target.outputs_of(scored.values) + fit.shift
        return replace(
            scored,
            values=self.target.values(outputs),
            thresholds=np.tile(thresholds, (len(outputs), 1)),
            priors=np.tile(fit.priors, (len(outputs), 1)),
        )


def threshold_warnings(
    target: Target, scored: Scored, figures: Figures, point: OperatingPoint
) -> list[WarningRecord]:
    """Warn if the slides are ranked well, and yet another threshold would clearly do better."""
    auc, balanced = figures["auc"], figures["balanced_accuracy"]
    if not (auc and balanced and auc.value >= _RANKING_HOLDS and auc.low > 0.5):
        return []
    if len(set(scored.labels)) < len(target.outputs):
        return []
    if point.asked:
        name, wanted = point.asked
        reached = figures[name]
        if not reached or reached.high >= wanted:
            return []
        finding = f"{name} is {reached.value:.0%}, and was set to {wanted:.0%}"
    else:
        refitted = Recalibration(target=target, operating_point=point, linear=True).refitted(scored)
        possible = target.figures(refitted, np.ones((1, len(scored.ids))))["balanced_accuracy"][0]
        before, after = (predicted(s.values, s.thresholds) == s.labels for s in (scored, refitted))
        corrected = len(set(scored.patients[after & ~before]))
        if possible - balanced.value < _LEAST_GAIN or corrected < _LEAST_CORRECTED:
            return []
        finding = f"balanced accuracy is {balanced.value:.0%}, and could be about {possible:.0%}"
    message = (
        f"The ranking holds on these slides (AUC {auc.value:.3f}), but the threshold does not: "
        f"{finding}. To refit it for this site, run `wsimil calibrate` on these results."
    )
    return [warning(WarningKind.THRESHOLD_SHIFTED, message)]
