"""The codes that stand for slides' names. A slide keeps its code, since packs may be out."""

import csv
from pathlib import Path

from wsimil.base.errors import InputError
from wsimil.files.records import digest
from wsimil.files.writing import atomic
from wsimil.outputs.results import ResultsManifest
from wsimil.review.stored import REVIEW_FOLDER
from wsimil.tables import as_text

CODES = Path(REVIEW_FOLDER, "codes.csv")
_HEADER = ["code", "slide_id"]


def shuffled(manifest: ResultsManifest) -> dict[str, int]:
    """Return each slide's place in an order that says nothing about the slides."""
    ids = (row.slide_id for row in manifest.slides)
    return {s: at for at, s in enumerate(sorted(ids, key=lambda s: digest(manifest.model_key, s)))}


def _listed(results: Path, manifest: ResultsManifest) -> dict[str, str]:
    """Return the codes in the file, and new ones for the other slides, by the cell of each."""
    listed = {}
    if (path := results / CODES).exists():
        try:
            with path.open(newline="", encoding="utf-8-sig") as file:
                listed = {row["slide_id"]: row["code"] for row in csv.DictReader(file)}
        except (ValueError, KeyError, csv.Error):
            raise InputError(f"{path} is damaged. Restore it, or move it away.") from None
    new = [cell for s in shuffled(manifest) if (cell := str(as_text(s))) not in listed]
    taken, last = set(listed.values()), len(listed) + len(new)
    free = (code for n in range(last) if (code := f"Slide {n + 1:0{len(str(last))}}") not in taken)
    unused = list(free)[-len(new) :] if new else []
    return listed | dict(zip(new, unused, strict=True))


def slide_codes(results: Path, manifest: ResultsManifest) -> dict[str, str]:
    """Return each slide's code."""
    listed = _listed(results, manifest)
    return {row.slide_id: listed[str(as_text(row.slide_id))] for row in manifest.slides}


def write_codes(results: Path, manifest: ResultsManifest) -> Path:
    """Write the key to the codes, which only its owner may read."""
    rows = [(code, cell) for cell, code in _listed(results, manifest).items()]
    with atomic(results / CODES) as part:
        part.touch(0o600)
        with part.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([_HEADER, *rows])
    return results / CODES
