"""What simple models reach on the same folds."""

from collections.abc import Sequence

import numpy as np

from wsimil.arrays import Floats, Texts
from wsimil.cohort.plan import Plan
from wsimil.cohort.splits import Fold
from wsimil.evaluation.bootstrap import estimate
from wsimil.evaluation.out_of_fold import HeldOut, score_out_of_fold
from wsimil.targets.chance import headline, headline_title
from wsimil.targets.ridge import FEATURE_PENALTIES, RidgeProblem
from wsimil.targets.scored import Figures, Labels
from wsimil.targets.target import Target
from wsimil.warning import WarningKind, WarningRecord, warning


def score_baselines(plan: Plan, means: Floats) -> dict[str, Figures]:
    """Return the figures of each baseline. `means` has each case's mean feature."""
    target, sites = plan.target, np.array([case.site for case in plan.cases])
    problem = RidgeProblem(target=target, x=means, labels=plan.labels)
    held_out = {"mean_features": [predict_linearly(problem, fold) for fold in plan.folds]}
    if len(set(sites)) > 1:
        held_out["site_alone"] = [
            site_alone(target, sites[fold.seen], plan.labels[fold.seen], sites[fold.test])
            for fold in plan.folds
        ]
    found = {}
    for name, by_fold in held_out.items():
        scored = score_out_of_fold(plan, by_fold)
        over_folds = headline(target, estimate(target, scored, by_fold=True))
        found[name] = Figures(**dict(estimate(target, scored)), mean_over_folds=over_folds)
    return found


def baseline_warnings(
    target: Target, figures: Figures, baselines: dict[str, Figures]
) -> list[WarningRecord]:
    """Warn of each baseline that beats the model."""
    names = {
        "mean_features": "A linear model of each bag's mean feature",
        "site_alone": "Site alone",
    }
    ours, found = headline(target, figures), []
    for name, baseline in baselines.items():
        theirs = headline(target, baseline)
        if ours and theirs and theirs.value > ours.value and theirs.low > target.chance:
            message = (
                f"{names[name]} does better: its {headline_title(target)} is {theirs.value:.3f}."
            )
            found.append(warning(WarningKind.BASELINE_IS_BETTER, message))
    return found


def predict_linearly(
    problem: RidgeProblem, fold: Fold, penalties: Sequence[float] = FEATURE_PENALTIES
) -> HeldOut:
    """Predict a fold's test cases by the mean of the inner splits' ridge models."""
    chosen = problem.validate(fold.members, penalties)
    outputs = np.mean([model(problem.x[fold.test]) for model in chosen.models], 0)
    fit = chosen.calibration
    return HeldOut(values=problem.target.values(fit.scale * outputs + fit.shift), priors=fit.priors)


def site_alone(target: Target, sites: Texts, labels: Labels, tested: Texts) -> HeldOut:
    """Predict cases of the sites `tested` from the labels at the same site."""
    (prior,) = target.group_values(sites, labels, np.array(["\0no such site"]))
    return HeldOut(values=target.group_values(sites, labels, tested), priors=prior.tolist())
