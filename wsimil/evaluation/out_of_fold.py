"""Gather a cross-validation's predictions, each from the fold that held the slide out."""

from collections.abc import Sequence

from wsimil.arrays import Floats
from wsimil.cohort.plan import Plan
from wsimil.targets.scored import Scored, ScoredSlide


def score_out_of_fold(
    plan: Plan, values: Sequence[Floats], thresholds: Sequence[Sequence[float]]
) -> Scored:
    """Give each slide its case's prediction. `values` and `thresholds` have one entry per fold."""
    rows = []
    for fold, fold_values, fold_thresholds in zip(plan.folds, values, thresholds, strict=True):
        for index, case_values in zip(fold.test, fold_values, strict=True):
            case = plan.cases[index]
            rows += [
                ScoredSlide(
                    id=slide,
                    patient=case.patient,
                    site=case.site,
                    fold=fold.name,
                    label=case.label,
                    values=case_values,
                    thresholds=fold_thresholds,
                )
                for slide in case.slides
            ]
    return Scored.of(rows)
