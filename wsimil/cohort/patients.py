"""Give every slide a patient, and say where a leak between folds cannot be ruled out."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from wsimil.cohort.spelling import id_key, lookalikes
from wsimil.errors import counted

_TCGA_PATIENT = re.compile(r"TCGA-\w\w-\w{4}(?=-)")


@dataclass(frozen=True, kw_only=True)
class Patients:
    """Each slide's patient. A slide whose patient is not known is a patient by itself."""

    by_slide: dict[str, str]
    unknown: list[str]
    """The slides whose patient is not known."""
    notes: list[str]
    warnings: list[str]


def assign_patients(from_table: Mapping[str, str]) -> Patients:
    """Complete the table's patients, by slide id. An empty one is not known."""
    barcodes = {slide: found[0] for slide in from_table if (found := _TCGA_PATIENT.match(slide))}
    ids_of_barcode: dict[str, set[str]] = defaultdict(set)
    for slide, barcode in barcodes.items():
        if from_table[slide]:
            ids_of_barcode[barcode].add(from_table[slide])
    from_barcodes = {
        slide: min(ids_of_barcode.get(barcode, {barcode}))
        for slide, barcode in barcodes.items()
        if not from_table[slide]
    }
    by_slide = {**from_table, **from_barcodes}
    known = set(by_slide.values()) - {""}
    unknown = [slide for slide, patient in by_slide.items() if not patient]
    taken = set(map(id_key, known))
    for slide in unknown:
        by_slide[slide] = f"{slide} (no patient id)" if id_key(slide) in taken else slide

    warnings = []
    if known and unknown:
        warnings.append(
            f"{counted('Slides without a patient id, which count as a patient each', unknown)} "
            "If they share a patient with another slide, metrics are inflated. Give every row "
            "its patient's id."
        )
    if similar := lookalikes(known):
        warnings.append(
            f"{counted('Patient ids that look alike, and count as different patients', similar)} "
            "If they are the same patient, metrics are inflated. Spell each id one way."
        )
    if divided := sorted(barcode for barcode, ids in ids_of_barcode.items() if len(ids) > 1):
        warnings.append(
            f"{counted('TCGA patients whose slides have different patient ids', divided)} "
            "They can be on both sides of a fold, and the result is then too good. Use the first "
            "12 characters of the barcode as the patient id."
        )
    notes = ["Patients are read from the slides' TCGA barcodes."] if from_barcodes else []
    return Patients(by_slide=by_slide, unknown=unknown, notes=notes, warnings=warnings)
