"""Whether the slide adds anything to some clinical columns."""

from collections.abc import Sequence

import numpy as np

from wsimil.base.arrays import Floats
from wsimil.base.errors import some
from wsimil.cohort.clinical import Covariate
from wsimil.cohort.dealing import deal
from wsimil.cohort.plan import Plan
from wsimil.cohort.splits import Fold
from wsimil.evaluation.baselines import predict_linearly
from wsimil.evaluation.bootstrap import estimate, paired_differences
from wsimil.evaluation.out_of_fold import HeldOut, score_out_of_fold
from wsimil.messages.warning import WarningKind, WarningRecord, warning
from wsimil.outputs.metrics import CovariateComparison
from wsimil.targets.ridge import RidgeProblem
from wsimil.targets.scored import Scored

_PENALTIES = (100.0, 10.0, 1.0)


def compare_covariates(
    plan: Plan, slide: Scored, outputs: Sequence[tuple[Floats, Floats]]
) -> CovariateComparison:
    """Fit linear models of the columns alone, and of the columns with the slide's outputs.

    `outputs` has each fold's, for its validation cases and for its test cases. The joint model is
    fitted on the validation cases, whose outputs come from members that did not train on them.
    """
    names, target = plan.cohort.request.covariates, plan.target
    columns = list(zip(*(_covariates_of(plan, case.slides) for case in plan.cases), strict=True))
    of_columns, of_both = [], []
    for fold, (of_validation, of_test) in zip(plan.folds, outputs, strict=True):
        clinical = np.hstack([_encoded(column, fold.seen) for column in columns])
        of_slide = np.zeros((len(plan.cases), len(target.outputs)))
        of_slide[fold.validated], of_slide[fold.test] = of_validation, of_test
        of_columns.append(_predict(plan, clinical, fold))
        if fold.validated != fold.seen:  # too few cases to fit every column again
            clinical = _clinical_outputs(plan, clinical, fold)
        stacked = np.hstack([clinical, of_slide])
        of_both.append(_predict(plan, stacked, _on_validation_cases(plan, fold)))
    alone, both = score_out_of_fold(plan, of_columns), score_out_of_fold(plan, of_both)
    headline = next(iter(target.figure_titles))
    return CovariateComparison(
        columns=list(names),
        missing={name: column.count(None) for name, column in zip(names, columns, strict=True)},
        clinical=estimate(target, alone),
        slide=estimate(target, slide),
        both=estimate(target, both),
        added_by_slide=paired_differences(target, both, alone).get(headline),
        added_by_covariates=paired_differences(target, both, slide).get(headline),
    )


def missing_covariates(plan: Plan) -> list[WarningRecord]:
    """Count the cases that lack each clinical column."""
    found, cases = [], [_covariates_of(plan, case.slides) for case in plan.cases]
    for index, name in enumerate(plan.cohort.request.covariates):
        if lacking := [
            c.id for c, own in zip(plan.cases, cases, strict=True) if own[index] is None
        ]:
            message = (
                f"The covariate '{name}' is missing for {len(lacking):,} of {len(cases):,} cases: "
                f"{some(lacking)}. They get the median, if it is a number, and a flag for the gap."
            )
            found.append(warning(WarningKind.LABELS, message))
    return found


def _problem(plan: Plan, x: Floats, fold: Fold) -> RidgeProblem:
    """Bring the columns to one scale first, since their units can differ by any factor."""
    spread = x[fold.seen].std(0)
    return RidgeProblem(
        objective=plan.target, x=x / np.where(spread > 0, spread, 1), labels=plan.labels
    )


def _predict(plan: Plan, x: Floats, fold: Fold) -> HeldOut:
    return predict_linearly(_problem(plan, x, fold), fold, _PENALTIES)


def _clinical_outputs(plan: Plan, x: Floats, fold: Fold) -> Floats:
    """Return every case's outputs from a model of a given split's training cases."""
    problem = _problem(plan, x, fold)
    return problem.validate(fold.members[:1], _PENALTIES).models[0](problem.x)


def _covariates_of(plan: Plan, slides: Sequence[str]) -> list[Covariate]:
    """Return each column's first value among a case's slides."""
    by_column = zip(*(plan.cohort.entries[slide].covariates for slide in slides), strict=True)
    return [next((value for value in own if value is not None), None) for own in by_column]


def _encoded(column: Sequence[Covariate], fitted_on: Sequence[int]) -> Floats:
    """Return a column as numbers. A gap gets the median, and a flag of its own."""
    known = [value for case in fitted_on if (value := column[case]) is not None]
    gaps = np.array([value is None for value in column], float)
    if not known or isinstance(known[0], str):
        levels = sorted(set(known))
        return np.column_stack([gaps, *([value == level for value in column] for level in levels)])
    numbers = np.array(known, float)
    filled = np.array([np.median(numbers) if value is None else value for value in column])
    return np.column_stack([gaps, filled.clip(numbers.min(), numbers.max())])


def _on_validation_cases(plan: Plan, fold: Fold) -> Fold:
    """Return the fold with inner splits of its validation cases alone."""
    if fold.validated == fold.seen:
        return fold
    cases = np.array(fold.validated)
    patients = [plan.cases[case].group for case in cases]
    inner = np.array(deal(plan.target.stratify(plan.labels[cases]), patients, 3, seed=0))
    members = [(cases[inner != i].tolist(), cases[inner == i].tolist()) for i in set(inner)]
    return Fold(fold.name, fold.test, members)
