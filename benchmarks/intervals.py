"""How often the 95 % intervals hold the true figure, in simulated cohorts.

python -m benchmarks.intervals [--trials 1000] [--only classes]

The true figure is that of one very large cohort. A row gives each figure's coverage, in percent.
"""

import argparse
from functools import partial

import numpy as np
from scipy.special import ndtri, softmax

from wsimil.evaluation.bootstrap import estimate
from wsimil.targets.classes import Classes
from wsimil.targets.regression import Regression
from wsimil.targets.scored import Scored, ScoredSlide
from wsimil.targets.survival import Survival


def scored(labels, values, thresholds, slides=1):
    return Scored.of(
        ScoredSlide(
            id=str(row),
            patient=str(row // slides),
            site="",
            fold="",
            label=label,
            values=values[row],
            thresholds=thresholds,
        )
        for row, label in enumerate(labels)
    )


def classes(rng, n, *, auc, shares=(0.5, 0.5), slides=1, spread=1.0):
    """Normal scores. A patient's slides share most of their noise."""
    count = len(shares)
    labels = np.searchsorted(np.cumsum(shares), (np.arange(n) + 0.5) / n).repeat(slides)
    noise = 0.8 * rng.normal(size=(n, count)).repeat(slides, 0)
    noise += 0.6 * rng.normal(size=noise.shape)
    noise *= np.where(labels == 1, spread, 1)[:, None]
    logits = ndtri(auc) * np.eye(count)[labels] + noise
    values = softmax(logits, 1)
    return Classes(list("abc"[:count])), scored(labels, values, [1 / count] * count, slides)


def regression(rng, n, *, r, skewed=False):
    x = rng.normal(size=n)
    y = r * x + np.sqrt(1 - r**2) * rng.normal(size=n)
    if skewed:
        x, y = np.exp(r * x / 2), np.exp(y / 2)
    return Regression(), scored(y, (x if skewed else r * x + 0.01 * x)[:, None], [0.0])


def survival(rng, n, *, effect, follow_up=2.0):
    risk = effect * rng.normal(size=n)
    death, loss = rng.exponential(np.exp(-risk)), rng.uniform(0, 2 * follow_up, n)
    labels = np.column_stack([np.minimum(death, loss), death <= loss])
    return Survival(), scored(labels, risk[:, None], [0.0])


COHORTS = [
    *(partial(classes, auc=auc) for auc in (0.5, 0.7, 0.85, 0.95, 0.98)),
    *(partial(classes, auc=auc, shares=(0.8, 0.2)) for auc in (0.7, 0.95)),
    partial(classes, auc=0.95, spread=2),
    partial(classes, auc=0.9, slides=3),
    partial(classes, auc=0.95, shares=(0.5, 0.3, 0.2)),
    *(partial(regression, r=r) for r in (0.0, 0.5, 0.9)),
    partial(regression, r=0.7, skewed=True),
    *(partial(survival, effect=effect) for effect in (0.01, 1, 3)),
    partial(survival, effect=1, follow_up=0.4),
]


def coverage(cohort, patients, trials):
    """Return the share of intervals that hold each figure, and the headline's mean width."""
    rng = np.random.default_rng(0)
    target, large = cohort(rng, 6000 if cohort.func is survival else 60_000)
    truth = target.figures(large, np.ones((1, len(large.ids))))
    found = [estimate(*cohort(rng, patients)) for _ in range(trials)]
    held = {
        name: np.mean([x.low <= value <= x.high for each in found if (x := each[name])])
        for name, (value,) in truth.items()
    }
    return held, np.mean([x.high - x.low for each in found if (x := each[next(iter(truth))])])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--patients", type=int, nargs="+", default=[20, 40, 100])
    parser.add_argument("--only", choices=["classes", "regression", "survival"])
    args = parser.parse_args()
    for cohort in (c for c in COHORTS if args.only in (None, c.func.__name__)):
        for patients in args.patients:
            held, width = coverage(cohort, patients, args.trials)
            shares = " ".join(f"{name} {100 * share:.1f}" for name, share in held.items())
            print(cohort.func.__name__, cohort.keywords, patients, shares, f"width {width:.3f}")


if __name__ == "__main__":
    main()
