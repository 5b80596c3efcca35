"""Find the predicted slides whose patients a model has seen, by the rules that divide the folds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from wsimil.cohort.barcodes import barcode_site
from wsimil.cohort.groups import joined, links_by_name, sharing
from wsimil.cohort.spelling import id_parts
from wsimil.evaluation.copies import near_copies
from wsimil.messages.warning import WarningKind, warning
from wsimil.outputs.model import ModelManifest, TrainingSlide
from wsimil.outputs.results import Prediction, SlideResult

_TRAINED = "/"
"""Marks a training slide among the predicted ones, whose ids hold no slash."""


def with_overlap(
    model: ModelManifest, rows: Sequence[Prediction], results: Mapping[str, SlideResult]
) -> list[Prediction]:
    """Give the rows their groups, and say of each whether its patient and its site were seen."""
    names = {row.slide_id: (row.slide_id, row.patient_id) for row in rows}
    names |= {_TRAINED + s: (s, each.patient_id or "") for s, each in model.trained_on.items()}
    copies = _copies(model, results)
    groups = joined(names, [*copies, *links_by_name(names), *_same_ids(model, rows)])
    scans = joined(names, copies)
    trained, first_patient = defaultdict(list), dict[str, str]()
    for slide in model.trained_on:
        trained[groups[_TRAINED + slide]].append(slide)
    for patient, slide in sorted((row.patient_id or row.slide_id, row.slide_id) for row in rows):
        first_patient.setdefault(groups[slide], patient)
    held_out = {name: set(fold.held_out) for name, fold in model.folds.items()} | {"": set[str]()}
    sites = {
        fold: {
            id_parts(t.site or barcode_site(s)) for s, t in model.trained_on.items() if s not in out
        }
        for fold, out in held_out.items()
    }

    def described(row: Prediction) -> Prediction:
        slide, kind = row.slide_id, WarningKind.SEEN_IN_TRAINING
        warnings = [each for each in row.warnings if each.kind is not kind]
        seen = [other for other in trained[groups[slide]] if other not in held_out[row.fold]]
        if seen and row.status == "done":
            same = [other for other in seen if scans[_TRAINED + other] == scans[slide]]
            warnings.append(warning(kind, _cause(slide, same, seen)))
        changes = {
            "warnings": warnings,
            "group": first_patient[groups[slide]],
            "new_site": bool(model.trained_on) and id_parts(row.site) not in sites[row.fold],
        }
        return row.model_copy(update=changes)

    return list(map(described, rows))


def _copies(model: ModelManifest, results: Mapping[str, SlideResult]) -> list[list[str]]:
    slides: dict[str, TrainingSlide | SlideResult] = dict(results)
    slides |= {_TRAINED + slide: each for slide, each in model.trained_on.items()}
    exact = sharing(
        (slide, key) for slide, each in slides.items() for key in (each.fingerprint, each.features)
    )
    first = joined(slides, exact)
    signatures = {first[slide]: each.signature for slide, each in slides.items() if each.signature}
    return exact + near_copies(signatures)


def _same_ids(model: ModelManifest, rows: Sequence[Prediction]) -> list[list[str]]:
    """A training slide's id counts as that slide, unless both have patients to tell by."""
    return [
        [row.slide_id, _TRAINED + row.slide_id]
        for row in rows
        if (same := model.trained_on.get(row.slide_id)) and not (row.patient_id and same.patient_id)
    ]


def _cause(slide: str, same_scan: Sequence[str], same_patient: Sequence[str]) -> str:
    if same_scan:
        return "seen in training" + ("" if slide in same_scan else f", as {same_scan[0]}")
    if slide in same_patient:
        return "seen in training: a slide with this id"
    return f"seen in training: another slide of this patient ({same_patient[0]})"
