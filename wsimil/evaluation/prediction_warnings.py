"""Warnings about predicted slides: how they differ from the training slides, or overlap them."""

from collections import defaultdict
from collections.abc import Sequence

from wsimil.cohort.spelling import id_key
from wsimil.errors import counted
from wsimil.evaluation.domain_shift import slide_warnings
from wsimil.outputs.distribution import Deviations
from wsimil.outputs.model import ModelManifest
from wsimil.outputs.results import Prediction, SlideResult
from wsimil.store.bag import Bag
from wsimil.warning import WarningKind, WarningRecord, warning

_COUNTED_KINDS = {
    WarningKind.SEEN_IN_TRAINING: "Not independent: the slide or patient was in training",
    WarningKind.OUT_OF_DISTRIBUTION: "Out of distribution, so their predictions are less reliable",
    WarningKind.FAILED: "Slides with no prediction",
}


class TrainingComparison:
    """Compares slides with those that a model was trained on."""

    def __init__(self, model: ModelManifest) -> None:
        self._model, self._recipe = model, model.known_recipe
        self._distribution, training = model.distribution, model.trained_on
        self._by_content = {
            key: slide_id
            for slide_id, slide in training.items()
            for key in (slide.fingerprint, slide.features)
            if key
        }
        self._patients = {id_key(s.patient_id) for s in training.values() if s.patient_id}

    def warnings(self, result: SlideResult, bag: Bag, patient_id: str) -> list[WarningRecord]:
        """Return all that the reader of one slide's prediction should know."""
        found = [warning(WarningKind.TILING, message) for message in bag.warnings]
        differences = self._recipe.differences(bag.recipe)
        found += [warning(WarningKind.RECIPE_DIFFERS, message) for message in differences]
        # Out of fold, the members saw neither the slide nor its patient.
        if not result.fold and (overlap := self._overlap(result.slide_id, bag, patient_id)):
            found.append(warning(WarningKind.SEEN_IN_TRAINING, overlap))
        return found + slide_warnings(self.deviations(result))

    def deviations(self, result: SlideResult) -> Deviations:
        """Return a slide's z-scores against the training slides, with that of its mean feature."""
        of_mean = self._distribution.z_score(result.distance)
        return result.deviations | {"tissue": [of_mean, *result.deviations.get("tissue", [])]}

    def _overlap(self, slide_id: str, bag: Bag, patient_id: str) -> str | None:
        contents = (bag.slide.fingerprint or "", bag.features.checksum)
        if same := next(filter(None, map(self._by_content.get, contents)), None):
            return "seen in training" if same == slide_id else f"seen in training, as {same}"
        if patient_id and id_key(patient_id) in self._patients:
            return "seen in training: another slide of this patient"
        if slide_id in self._model.trained_on:
            return "seen in training: a slide with this id"
        return None


def cohort_warnings(
    model: ModelManifest, rows: Sequence[Prediction], absent: Sequence[str]
) -> list[WarningRecord]:
    """Summarise the slides' warnings, for the log and the top of the report."""
    slides: dict[tuple[WarningKind, str], list[str]] = defaultdict(list)
    for row in rows:
        for each in row.warnings:
            if each.kind is WarningKind.RECIPE_DIFFERS:
                what = f"Bags that differ from those of training: {each.message}"
                slides[each.kind, what].append(row.slide_id)
            elif each.kind in _COUNTED_KINDS:
                slides[each.kind, _COUNTED_KINDS[each.kind]].append(row.slide_id)
    found = [warning(kind, counted(what, ids)) for (kind, what), ids in slides.items()]
    if absent:
        message = counted("Labelled slides that were not found", absent)
        found.append(warning(WarningKind.LEFT_OUT, message))
    if not model.exact_evidence:
        message = (
            "This network's output is not a sum over tiles, so it has no exact evidence. The "
            "evidence maps show each tile's attention times the output for that tile alone."
        )
        found.append(warning(WarningKind.EVIDENCE_ESTIMATED, message))
    if model.recipe is None:
        message = (
            "This model is from an earlier release, so its tissue settings are unknown. If it was "
            "trained with --min-tissue, --keep-pen, --min-focus or --regions, give the same here; "
            "if on imported tiles, check their size. A model that is trained again records these."
        )
        found.insert(0, warning(WarningKind.RECIPE_UNKNOWN, message))
    return found
