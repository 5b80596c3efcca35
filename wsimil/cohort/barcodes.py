"""What the barcodes of public collections say: the patient, the site and the kind of tissue."""

import re

from wsimil.cohort.matching import folded

_TCGA = re.compile(
    r"(?<![a-z0-9])tcga[-_. ](?P<site>[a-z0-9]{2})[-_. ](?P<patient>[a-z0-9]{4})(?![a-z0-9])"
    r"(?:[-_. ](?P<sample>\d\d)(?![0-9]))?"
)
# CPTAC, GTEx, TARGET and CAMELYON17
_OTHER_PATIENT = re.compile(
    r"(?<![a-z0-9])(c3[ln]-\d{5}|gtex-[a-z0-9]{4,5}|target-\d\d-[a-z0-9]{6})(?![a-z0-9])"
    r"|^patient_\d{3}(?=_node_\d)"
)


def barcode_patient(name: str) -> str:
    """Return the patient in the id of a slide or a sample, or nothing."""
    if found := _TCGA.search(folded(name)):
        return f"TCGA-{found['site']}-{found['patient']}".upper()
    found = _OTHER_PATIENT.search(folded(name))
    return found[0].upper() if found else ""


def barcode_site(name: str) -> str:
    """Return TCGA's tissue source site, or nothing."""
    return f"TCGA-{found['site'].upper()}" if (found := _TCGA.search(folded(name))) else ""


def is_normal_tissue(name: str) -> bool:
    """Say whether a TCGA barcode has one of the sample types 10 to 19."""
    found = _TCGA.search(folded(name))
    return bool(found and (found["sample"] or "").startswith("1"))
