"""What simple models reach on the same folds."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from wsimil.arrays import Floats, Texts
from wsimil.cohort.plan import Plan
from wsimil.cohort.splits import Fold
from wsimil.evaluation.bootstrap import estimate, headline
from wsimil.evaluation.out_of_fold import score_out_of_fold
from wsimil.targets.scored import Figures, Labels
from wsimil.warning import WarningKind, WarningRecord, warning

_STRENGTHS = (0.003, 0.03, 0.3)


def score_baselines(plan: Plan, means: Floats) -> dict[str, Figures]:
    """Return the figures of each baseline. `means` has each case's mean feature."""
    target, labels = plan.target, np.array([case.label for case in plan.cases])
    sites = np.array([case.site for case in plan.cases])
    values = {"mean_features": [mean_features(means, labels, fold) for fold in plan.folds]}
    if len(set(sites)) > 1:
        values["site_alone"] = [site_alone(sites, labels, f.seen, f.test) for f in plan.folds]
    # Both are fitted to all of a fold's training cases, whose class balance is thus their prior.
    priors = [(np.bincount(labels[fold.seen]) / len(fold.seen)).tolist() for fold in plan.folds]
    found = {}
    for name, by_fold in values.items():
        scored = score_out_of_fold(plan, by_fold, priors)
        over_folds = headline(target, estimate(target, scored, by_fold=True))
        found[name] = Figures(**dict(estimate(target, scored)), mean_over_folds=over_folds)
    return found


def baseline_warnings(ours: Figures, baselines: dict[str, Figures]) -> list[WarningRecord]:
    """Warn if a linear model on mean features beats the networks."""
    auc, linear = ours["auc"], baselines["mean_features"]["auc"]
    if not (auc and linear and linear.value > auc.value and linear.low > 0.5):
        return []
    message = (
        "Logistic regression on each slide's mean feature does better, with an AUC of "
        f"{linear.value:.3f}."
    )
    return [warning(WarningKind.BASELINE_IS_BETTER, message)]


def mean_features(means: Floats, labels: Labels, fold: Fold) -> Floats:
    """Predict a fold's test cases by logistic regression on each bag's mean feature."""

    def predict(train: Sequence[int], test: Sequence[int], strength: float) -> Floats:
        # Scaling the features sets the penalty, whose argument scikit-learn is renaming.
        scaled = FunctionTransformer(lambda x: x * np.sqrt(strength))
        model = make_pipeline(StandardScaler(), scaled, LogisticRegression(max_iter=1000))
        model.fit(means[list(train)], labels[list(train)])
        found = np.zeros((len(test), labels.max() + 1))
        found[:, model.classes_] = model.predict_proba(means[list(test)])
        return found

    def inner_loss(strength: float) -> float:
        classes = range(labels.max() + 1)
        losses = (
            log_loss(labels[v], predict(t, v, strength), labels=classes) for t, v in fold.members
        )
        return float(sum(losses))

    return predict(fold.seen, fold.test, min(_STRENGTHS, key=inner_loss))


def site_alone(sites: Texts, labels: Labels, train: Sequence[int], test: Sequence[int]) -> Floats:
    """Predict each test case by its site's class frequencies, shrunk towards the overall ones."""
    truth = np.eye(labels.max() + 1)[labels[list(train)]]
    counts = (sites[list(test), None] == sites[list(train)]) @ truth + truth.mean(0)
    return np.asarray(counts / counts.sum(1, keepdims=True))
