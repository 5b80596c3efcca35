"""Write readers' outlines as annotations for QuPath, `evaluate` and `exclude`."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from wsimil.base.errors import InputError, counted
from wsimil.files.ownership import remove, require_free
from wsimil.files.writing import write_text
from wsimil.outputs.results import SlideResult
from wsimil.review.names import reader_key
from wsimil.review.outlines import Outline, agreed
from wsimil.review.question import Question
from wsimil.review.readings import ARTEFACT
from wsimil.review.scans import Scan
from wsimil.review.stored import REVIEW_FOLDER

log = logging.getLogger(__name__)

_FOLDER = Path(REVIEW_FOLDER, "outlines")
_HEAD = re.compile(rb'\{"type": "FeatureCollection", "origin": \[[^]]*\], "scan": "(\w+)"')


def write_outlines(
    results: Path, question: Question, outlines: Mapping[str, list[Outline]]
) -> dict[str, str]:
    """Write `<all or a reader>/<lesions or artefacts>/<id>.geojson`, and remove our older files.

    Returns the cause for each slide whose outlines could not be written.
    """
    folder, normal = results / _FOLDER, question.without_lesion
    written, failed = set[Path](), {}
    for slide_id, of_slide in outlines.items():
        kept = [each for each in of_slide if not each.denied and each.label not in normal]
        by_reader = [(_folder_name(each.reader), each) for each in kept]
        by_file = defaultdict(list)
        for who, each in (*(("all", each) for each in agreed(kept)), *by_reader):
            kind = "artefacts" if each.label == ARTEFACT else "lesions"
            by_file[folder / who / kind / f"{slide_id}.geojson"].append(each)
        result = SlideResult.read(results / slide_id)
        for path, of_file in by_file.items():
            if not (result and result.plane):
                failed[slide_id] = "its outlines are kept, but not exported until it is predicted."
                break
            origin, scan = result.plane.origin(question.manifest.drawing), Scan.of(result).content
            own = {"origin": origin, "scan": scan, "features": [e.feature(origin) for e in of_file]}
            try:
                require_free(results, [path.relative_to(results)])
                write_text(path, json.dumps({"type": "FeatureCollection", **own}) + "\n")
                written.add(path)
            except InputError as error:
                failed[slide_id] = str(error)
    _remove(results, set(folder.glob("*/*/*.geojson")) - written)
    if foreign := sorted(set(folder.glob("all/*/*.geojson")) - written):
        what = "Files among the readers' outlines that wsimil did not write, or that were edited"
        log.warning("%s They stay, and count like the others.", counted(what, foreign))
    return failed


def remove_outlines(results: Path, slide_id: str) -> None:
    """Remove what was exported of one slide."""
    _remove(results, [each / f"{slide_id}.geojson" for each in (results / _FOLDER).glob("*/*/")])


def _remove(results: Path, files: Iterable[Path]) -> None:
    for file in files:
        # A link may lead into other results, whose files are wsimil's too.
        if file.is_file() and file.resolve() == results.resolve() / file.relative_to(results):
            remove(file)


def exported_scan(file: Path) -> Scan:
    """Return the scan that a file of annotations was drawn on. Only our exports say."""
    with file.open("rb") as opened:
        found = _HEAD.match(opened.read(200))
    return Scan(content=found[1].decode() if found else None)


def _folder_name(reader: str) -> str:
    letters = "-".join(re.findall(r"\w+", reader.casefold()))[:40]
    return f"{letters or 'reader'}-{reader_key(reader)[:6]}" if reader else "unnamed"
