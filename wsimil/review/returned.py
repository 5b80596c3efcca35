"""Take returned files into a results folder."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from wsimil.errors import InputError
from wsimil.outputs.results import ResultsManifest, SlideResult
from wsimil.review.readings import Reading, ReturnedFile, reader_name
from wsimil.review.stored import read_reading, slide_key, write_reading

log = logging.getLogger(__name__)


def take_in(results: Path, manifest: ResultsManifest, places: Sequence[Path]) -> dict[str, str]:
    """Merge the files' readings with those already there. The caller holds the lock.

    If any file is refused, none is taken in. Returns the cause for each file that was taken in
    only in part.
    """
    files = {path: ReturnedFile.read(path) for path in _files(places)}
    found = (SlideResult.read(results / row.slide_id) for row in manifest.predicted if files)
    by_key = {slide_key(result): result for result in found if result}
    for path, file in files.items():
        foreign = file.readings and not file.readings.keys() & by_key.keys()
        if file.model_key != manifest.model_key or foreign:
            raise InputError(
                f"{path} answers a pack of other results than {results}: its "
                f"{'slides differ' if file.model_key == manifest.model_key else 'model differs'}. "
                "Give the results that it was packed from. Nothing was taken in."
            )
    failed = {}
    for path, file in files.items():
        reader, known = reader_name(file.reader), file.readings.keys() & by_key.keys()
        changed = sum(
            _merge(results, by_key[key], file.readings[key], reader=reader, manifest=manifest)
            for key in known
        )
        log.info("%s: %d slides read by %s, %d with news.", path.name, len(known), reader, changed)
        if unknown := len(file.readings) - len(known):
            failed[path.name] = (
                f"{unknown} of its slides are not in these results, or have been predicted again "
                "from other features, and were not taken in. Keep the file."
            )
    return failed


def _files(places: Sequence[Path]) -> Iterator[Path]:
    for place in places:
        files = sorted(place.glob("[!.]*.json")) if place.is_dir() else [place]
        if not files:
            raise InputError(f"{place} holds no .json file. Give the files that readers returned.")
        yield from files


def _merge(
    results: Path, result: SlideResult, reading: Reading, *, reader: str, manifest: ResultsManifest
) -> bool:
    before = read_reading(results / result.slide_id, reader)
    if (after := before.merged(reading)) != before:
        origin = result.plane.origin(manifest.drawing) if result.plane else (0, 0)
        write_reading(results / result.slide_id, before, after, origin)
    return after != before
