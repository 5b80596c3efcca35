"""What simple models reach on the same folds."""

from collections.abc import Sequence

import numpy as np

from wsimil.base.arrays import Floats
from wsimil.cohort.plan import Plan
from wsimil.cohort.sites import site_alone
from wsimil.cohort.splits import Fold
from wsimil.evaluation.bootstrap import estimate
from wsimil.evaluation.out_of_fold import HeldOut, score_out_of_fold
from wsimil.messages.warning import WarningKind, WarningRecord, warning
from wsimil.targets.chance import headline, headline_title
from wsimil.targets.ridge import FEATURE_PENALTIES, RidgeProblem
from wsimil.targets.scored import Figures
from wsimil.targets.target import Target


def score_baselines(plan: Plan, means: Floats) -> dict[str, Figures]:
    """Return the figures of each baseline. `means` has each case's mean feature."""
    target = plan.target
    problem = RidgeProblem(objective=target, x=means, labels=plan.labels)
    linear = score_out_of_fold(plan, [predict_linearly(problem, fold) for fold in plan.folds])
    found = {}
    for name, scored in {"mean_features": linear, "site_alone": site_alone(target, linear)}.items():
        if scored:
            over_folds = headline(target, estimate(target, scored, by_fold=True))
            found[name] = Figures(**dict(estimate(target, scored)), mean_over_folds=over_folds)
    return found


def baseline_warnings(
    target: Target, figures: Figures, baselines: dict[str, Figures]
) -> list[WarningRecord]:
    """Warn if the linear baseline beats the model."""
    ours, theirs = headline(target, figures), headline(target, baselines["mean_features"])
    if not (ours and theirs and theirs.value > ours.value and theirs.low > target.chance):
        return []
    message = (
        "A linear model of each bag's mean feature does better: its "
        f"{headline_title(target)} is {theirs.value:.3f}."
    )
    return [warning(WarningKind.BASELINE_IS_BETTER, message)]


def predict_linearly(
    problem: RidgeProblem, fold: Fold, penalties: Sequence[float] = FEATURE_PENALTIES
) -> HeldOut:
    """Predict a fold's test cases by the mean of the inner splits' ridge models."""
    chosen = problem.validate(fold.members, penalties)
    outputs = np.mean([model(problem.x[fold.test]) for model in chosen.models], 0)
    fit = chosen.calibration
    return HeldOut(
        values=problem.objective.values(fit.scale * outputs + fit.shift), priors=fit.priors
    )
