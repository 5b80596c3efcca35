import numpy as np

from wsimil.targets.classes import Classes
from wsimil.targets.scored import Scored

TWO = Classes(["a", "b"])


def scored(labels, values, patients=None):
    values = np.reshape(values, (len(labels), -1))
    ids, blank = np.arange(len(labels)).astype(str), np.full(len(labels), "")
    thresholds = np.full(values.shape, 1 / values.shape[1] if values.shape[1] > 1 else 0.0)
    return Scored(
        ids=ids,
        patients=ids if patients is None else patients,
        groups=ids if patients is None else patients,
        sites=blank,
        new_site=np.zeros(len(labels), bool),
        called=np.ones(len(labels), bool),
        usual=np.ones(len(labels), bool),
        blocks=blank,
        folds=blank,
        labels=labels,
        values=values,
        thresholds=thresholds,
        priors=thresholds,
    )
