"""Check that no patient is on two sides of a fold."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from wsimil.base.errors import InputError, some
from wsimil.cohort.cohort import Case


def refuse_leaks(
    fold: str, parts: Mapping[str, Sequence[int]], cases: Sequence[Case], group_by: str
) -> None:
    """Refuse train, val and test parts that share a patient, or a site that must stay whole."""
    for one, other in combinations(parts, 2):
        by_site = group_by == "site" and "test" in (one, other)
        for unit in ("patient", "site") if by_site else ("patient",):
            sides = [{getattr(cases[i], unit) for i in parts[part]} for part in (one, other)]
            if both := sides[0] & sides[1]:
                raise InputError(
                    f"Leakage check failed. Fold {fold} has {len(both)} {unit}s in both {one} and "
                    f"{other}: {some(sorted(both))}. That would inflate the metrics. "
                    "Keep each on one side."
                )
        patients = {cases[index].group: cases[index].patient for index in parts[one]}
        pairs = {
            f"{patients[case.group]} and {case.patient}"
            for case in (cases[index] for index in parts[other])
            if case.group in patients
        }
        if pairs:
            raise InputError(
                f"Leakage check failed. Fold {fold} has ids in {one} and {other} that may be one "
                "patient, by their spelling, their barcodes or a copied scan: "
                f"{some(sorted(pairs))}. That would inflate the metrics. Keep each pair on one "
                "side. If two people's ids only look alike, give them patient ids that do not."
            )
