"""Give every slide a patient, and the group of all patients who may be the same person."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from wsimil.base.errors import counted
from wsimil.cohort.barcodes import barcode_patient
from wsimil.cohort.groups import joined, links_by_name
from wsimil.cohort.spelling import id_key, id_parts


@dataclass(frozen=True, kw_only=True)
class Patients:
    """Each slide's patient. A slide whose patient is not known is a patient by itself."""

    by_slide: dict[str, str]
    groups: dict[str, str]
    """For each patient, the first of those who may be the same person."""
    unknown: list[str]
    """The slides whose patient is not known."""
    notes: list[str]
    warnings: list[str]


def assign_patients(from_table: Mapping[str, str]) -> Patients:
    """Complete the table's patients, by slide id. An empty one is not known."""
    by_slide = _with_barcodes(from_table)
    notes = ["Patients are read from the barcodes."] if by_slide != from_table else []
    links = links_by_name({slide: (slide, patient) for slide, patient in by_slide.items()})
    known = set(by_slide.values()) - {""}
    unknown = [slide for slide, patient in by_slide.items() if not patient]
    taken = set(map(id_key, known))
    for slide in unknown:
        by_slide[slide] = f"{slide} (no patient id)" if id_key(slide) in taken else slide
    groups = joined(by_slide.values(), ([by_slide[slide] for slide in link] for link in links))

    warnings = []
    if known and unknown:
        warnings.append(
            f"{counted('Slides without a patient id, which count as a patient each', unknown)} "
            "If they share a patient with another slide, metrics are inflated. Give every row "
            "its patient's id."
        )
    if alike := _listed(groups):
        warnings.append(
            f"{counted('Ids that may be one patient, by their spelling or barcodes', alike)} "
            "They share a fold, and count as one in the intervals. To make them one patient in "
            "the tables too, give them one patient id."
        )
    return Patients(
        by_slide=by_slide, groups=groups, unknown=unknown, notes=notes, warnings=warnings
    )


def _with_barcodes(from_table: Mapping[str, str]) -> dict[str, str]:
    """Cut a sample's barcode down to its patient's, and fill gaps from the slides' barcodes."""
    by_slide, ids_of_barcode = {}, defaultdict(set)
    for slide, typed in from_table.items():
        patient = barcode_patient(typed)
        by_slide[slide] = patient if patient and id_parts(patient) != id_parts(typed) else typed
        if typed:
            ids_of_barcode[barcode_patient(slide)].add(by_slide[slide])
    for slide, patient in by_slide.items():
        if not patient and (barcode := barcode_patient(slide)):
            by_slide[slide] = min(ids_of_barcode[barcode] or {barcode})
    return by_slide


def _listed(groups: Mapping[str, str]) -> list[str]:
    members = defaultdict(list)
    for patient, group in sorted(groups.items()):
        members[group].append(repr(patient))
    return [" and ".join(names) for names in members.values() if len(names) > 1]
