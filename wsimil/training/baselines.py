"""What simple models reach on the same folds."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from wsimil.cohort.splits import Fold
from wsimil.training.calibration import Labels
from wsimil.training.metrics import Texts
from wsimil.training.moments import Floats

_STRENGTHS = (0.003, 0.03, 0.3)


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
    """Predict each test case by its site's class frequencies, drawn towards the overall ones."""
    truth = np.eye(labels.max() + 1)[labels[list(train)]]
    counts = (sites[list(test), None] == sites[list(train)]) @ truth + truth.mean(0)
    return np.asarray(counts / counts.sum(1, keepdims=True))
