"""From predictions and their labels to metrics, by slide, patient, fold, site and subgroup."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wsimil.base.arrays import Texts
from wsimil.base.errors import counted
from wsimil.cohort.cohort import Cohort
from wsimil.cohort.sites import site_alone
from wsimil.evaluation.bootstrap import estimate
from wsimil.evaluation.class_details import class_details
from wsimil.evaluation.survival_details import survival_details
from wsimil.messages.warning import WarningKind, WarningRecord, warning
from wsimil.outputs.metrics import Metrics, Performance
from wsimil.settings import OperatingPoint
from wsimil.targets.chance import headline, headline_title
from wsimil.targets.scored import Compared, Figures, Scored
from wsimil.targets.target import LabelKind, Target

_GUARDS = {
    Compared.WITHIN_SITES: "Site predicts the label, so the headline figure compares only cases "
    "within sites",
    Compared.BETWEEN_SITES: "Site predicts the label, so the headline figure is from sites that "
    "the model had not seen, and its interval counts sites",
    Compared.NOT_AT_ALL: "Nearly all patients of each site have one label, so site alone could "
    "earn any pooled figure. A headline needs sites with several labels, or ten or more sites "
    "that the model has not seen",
}


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """Labelled predictions, and what a report needs to know of where they came from."""

    target: Target
    scored: Scored
    cohort: Cohort | None
    thresholds: Sequence[float]
    operating_point: OperatingPoint
    which: str
    """Describes the scored slides or patients, with `{}` in place of that word."""
    warnings: Sequence[WarningRecord]
    """Those that are known already."""
    failed: dict[str, str]
    methods: str

    def metrics(self) -> Metrics:
        """Compute all figures, and the warnings that they call for."""
        target, scored, cohort = self.target, self.scored, self.cohort
        performance = assess(target, scored, has_patients=bool(cohort and cohort.has_patients))
        is_classes, is_survival = (
            target.label_kind is kind for kind in (LabelKind.CLASS, LabelKind.TIME_TO_EVENT)
        )
        return Metrics(
            task=target.task,
            summary=self._summary(performance),
            warnings=[*self.warnings, *performance_warnings(target, scored, performance)],
            performance=performance,
            classification=class_details(scored, target.outputs, self.thresholds)
            if is_classes
            else None,
            survival=survival_details(target.units(scored)) if is_survival else None,
            subgroups=self._subgroups(cohort) if cohort else {},
            failed=self.failed,
            notes=[*cohort.notes, *cohort.left_over] if cohort else [],
            methods=f"{self.methods} {performance.how_computed}",
        )

    def _summary(self, performance: Performance) -> str:
        """Begin with the headline figure, and give none that site alone could earn."""
        target, scored, figures = self.target, self.scored, performance.slides
        units = target.unit
        if performance.patients and units != "patients":
            units += f" of {figures.patients:,} patients"
        title, figure = headline_title(target), headline(target, figures)
        start = f"{title} of {figure.in_words()}" if figure else f"No {title} can be given"
        sentences = [f"{start[0].upper()}{start[1:]}, on {figures.n:,} {self.which.format(units)}."]
        if scored.compared is Compared.POOLED:
            sentences.append(target.summary(scored, figures))
        else:
            by_site = scored.new_site.all() and len(set(scored.folds)) > 1
            sentences.append(
                _GUARDS[scored.compared] + (", with folds by site." if by_site else ".")
            )
        if performance.uncalled:
            sentences.append(f"{performance.uncalled:,} of them have no call.")
        return " ".join(filter(None, [*sentences, self._operating_point(figures)]))

    def _operating_point(self, figures: Figures) -> str:
        if not (asked := self.operating_point.asked) or not self.scored.called.any():
            return ""
        names = {
            asked[0]: asked[0],
            "ppv": "positive predictive value",
            "npv": "negative predictive value",
        }
        reached = (
            f"{title} {x.in_words('.0%')}" for name, title in names.items() if (x := figures[name])
        )
        return (
            f"The threshold was set for a {asked[0]} of {100 * asked[1]:g}% on validation "
            f"cases. Here it gives: {', '.join(reached)}."
        )

    def _subgroups(self, cohort: Cohort) -> dict[str, dict[str, Figures]]:
        found = {}
        for index, column in enumerate(cohort.request.labelling.subgroups):
            values = [cohort.entries[slide].subgroups[index] for slide in self.scored.ids]
            groups = np.array([value or "(empty)" for value in values])
            found[column] = _by_group(self.target, self.scored, groups)
        return found


def assess(target: Target, scored: Scored, *, has_patients: bool) -> Performance:
    """Compute the figures for all slides, and for each fold and site."""
    units, patients, folds = target.units(scored), scored.by_patient(), scored.by_fold()
    alone = site_alone(target, scored)
    guard = f"{_GUARDS[scored.compared]}." if scored.compared in _GUARDS else ""
    return Performance(
        compared=scored.compared,
        slides=estimate(target, scored),
        pooled=None if scored.compared is Compared.POOLED else estimate(target, scored.pooled()),
        uncalled=len(set(units.ids[~units.called])),
        patients=estimate(target, patients) if has_patients and len(patients.ids) else None,
        mean_over_folds=estimate(target, scored, by_fold=True) if len(folds) > 1 else None,
        folds={name: estimate(target, fold) for name, fold in folds.items()},
        folds_overlap=scored.overlapping,
        sites=_by_group(target, scored.pooled(), scored.sites),
        site_predicts_label=headline(target, estimate(target, alone)) if alone else None,
        how_computed=f"{target.how_figures_are_computed(scored)} {guard}".strip(),
    )


def performance_warnings(
    target: Target, scored: Scored, performance: Performance
) -> list[WarningRecord]:
    """Return the warnings that the figures themselves call for."""
    found = []
    if performance.pooled and (site := performance.site_predicts_label):
        message = (
            f"Site predicts the label: the {headline_title(target)} of site alone is "
            f"{site.value:.2f}. The headline figure allows for that. Pooled figures and the "
            "slides' own predictions do not, and may owe much to a hospital's stain or scanner."
        )
        found.append(warning(WarningKind.SITE_PREDICTS_LABEL, message))
    if idle := [name for name, fold in scored.by_fold().items() if not fold.called.any()]:
        what = "Folds that learned nothing, by their validation cases, and call and outline nothing"
        message = f"{counted(what, idle)} More training cases, or another --model, may help."
        found.append(warning(WarningKind.NOTHING_LEARNED, message))
    return found + target.warnings(scored, performance.slides)


def _by_group(target: Target, scored: Scored, groups: Texts) -> dict[str, Figures]:
    return {
        name: estimate(target, scored[groups == name])
        for name in sorted(set(groups.tolist()) - {""})
    }
