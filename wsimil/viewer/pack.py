"""Write a review as one HTML file. It holds no path, and no text that a warning quotes."""

import base64
import json
import logging
import re
import shutil
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from wsimil.base import limits
from wsimil.base.errors import InputError, SlideError, WsimilError, counted
from wsimil.cluster.progress import tracked
from wsimil.files.ownership import adopt, claim, is_own
from wsimil.files.records import digest
from wsimil.files.writing import atomic
from wsimil.messages.logs import report_failure
from wsimil.messages.outcome import Outcome
from wsimil.outputs.results import Prediction
from wsimil.review.codes import slide_codes, write_codes
from wsimil.review.scans import Scan, slide_key
from wsimil.review.stored import locked, stored_readings
from wsimil.viewer import pack_pictures
from wsimil.viewer.opened import OpenResult
from wsimil.viewer.pack_maps import packed_map
from wsimil.viewer.page import packed_page
from wsimil.viewer.review import Review

log = logging.getLogger(__name__)

_THREADS = 4
_VIEWER_BYTES = 300_000
_LEAST_MB = 0.1
_TEXT_BYTES = 4000
"""Set aside for a slide's row, and for the boxes of its pictures."""
# Shares of a slide's size. The overview takes what these leave.
_MAPS_SHARE = 0.3
_FIELDS_SHARE = 0.55
_BLIND_FIELDS_SHARE = 0.4
_SAMPLES_SHARE = 0.25
_COARSER = ((1, 1), (1, 2), (1, 4), (2, 4), (4, 8), (8, 16), (16, 64))
"""The factors for the maps of a slide's own class, and of the others, until they fit."""
_A_PACK = rb'<!doctype html>.*?id="settings">[^\n]*"model_key": [^\n]*"rows": "'
_RELEASED_TITLE = "<title>Review · wsimil</title>".encode()


def write_pack(
    out: Path, review: Review, rows: Sequence[Prediction], *, codes: bool, mb_per_slide: float
) -> Outcome:
    """Say how large the pack will be, and write it. Its codes go into the results, not into it."""
    most_bytes = len(rows) * mb_per_slide * 1e6 + _VIEWER_BYTES
    if out.suffix.lower() not in (".html", ".htm") or out.name == "report.html":
        raise InputError(
            f"--out must name an HTML file of its own, such as review.html; got {out}."
        )
    if not mb_per_slide >= _LEAST_MB:
        raise InputError(f"--mb-per-slide must be at least {_LEAST_MB}; got {mb_per_slide}.")
    if most_bytes > limits.PACK_BYTES:
        raise InputError(
            f"A pack of {len(rows):,} slides would have up to {most_bytes / 1e6:,.0f} MB, over the "
            f"limit of {limits.PACK_BYTES / 1e6:,.0f}. Choose slides with --pick and --count, or "
            "with --only."
        )
    _adopt_or_refuse(out)
    with claim(out.parent, writes=[out.name]):
        log.info("Packing %d slides into at most %.1f MB.", len(rows), most_bytes / 1e6)
        if codes := codes or review.hides_names:
            with locked(review.folder):
                key = write_codes(review.folder, review.manifest)
            log.info("Slides go by codes, which are listed in %s.", key)
        if codes or review.blind:  # the order would give names, or the reason for the choice, away
            rows = sorted(rows, key=lambda row: review.shuffled[row.slide_id])
        if review.blind:
            _warn_of_seen_slides(review, rows)
        pack = Pack(
            review=review,
            rows=rows,
            codes=slide_codes(review.folder, review.manifest) if codes else {},
            slide_bytes=int(mb_per_slide * 1e6),
        )
        failed = pack.write(out)
    table = [
        {"slide_id": r.slide_id, "shown_as": pack.name(r)} for r in rows if r.slide_id not in failed
    ]
    log.info("%s has %d slides, in %.1f MB.", out, len(table), out.stat().st_size / 1e6)
    return Outcome(path=out, rows=table, failed=failed, report=out)


def _adopt_or_refuse(out: Path) -> None:
    """Only a pack may be replaced, and not another page of wsimil's. Releases recorded none."""
    if not out.is_file():
        return
    with out.open("rb") as file:
        start = file.read(_VIEWER_BYTES)
    if not re.match(_A_PACK, start, re.DOTALL):
        raise InputError(f"{out} is there already, and is no pack. Choose another --out.")
    if _RELEASED_TITLE in start and not is_own(out):
        adopt([out])


def _warn_of_seen_slides(review: Review, rows: Sequence[Prediction]) -> None:
    seen = defaultdict(list)
    for row in rows:
        for reading in stored_readings(review.folder / row.slide_id, {}):
            is_asked = review.reader.casefold() in ("", reading.reader.casefold())
            if reading.reader and is_asked and reading.first_seen:
                seen[reading.reader].append(row.slide_id)
    for reader, slides in seen.items():
        what = f"Slides that {reader} has seen with a result, and so cannot read blind any more"
        log.warning("%s", counted(what, slides))


@dataclass(frozen=True, kw_only=True)
class Pack:
    """What goes into a pack."""

    review: Review
    rows: Sequence[Prediction]
    codes: Mapping[str, str]
    """Empty if slides go by their names."""
    slide_bytes: int

    def name(self, row: Prediction) -> str:
        """Return what the reader sees a slide called."""
        return self.codes.get(row.slide_id, row.slide_id)

    def write(self, out: Path) -> dict[str, str]:
        """Write the file, and return the cause for each slide that is left out of it."""
        failed, listed = {}, []
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=out.parent) as slides:  # the list comes first, and is known last
            for row, packed in tracked("pack", self._packed(), len(self.rows)):
                if isinstance(packed, SlideError):
                    failed[row.slide_id] = report_failure(row.slide_id, str(packed))
                else:
                    listed.append(self._listed(row, packed[0]))
                    slides.write(packed[1].encode())
            if not listed:
                raise WsimilError(f"No slide could be packed, so {out} was not written.")
            slides.seek(0)
            settings = self._settings(listed)
            title = f"Pack {settings['pack']} · {self.review.question.topic}"
            with atomic(out) as part, part.open("wb") as file:
                file.write(packed_page(title, settings).encode())
                shutil.copyfileobj(slides, file)
        return failed

    def _settings(self, listed: list[dict[str, Any]]) -> dict[str, Any]:
        review = self.review
        # Packs share a reader's diagnoses, but not opinions of one model's values. A slide that
        # has no fingerprint is known only by its name, which another study may use too.
        is_shared = review.question.diagnoses and all(row["scan"]["content"] for row in listed)
        return review.page_settings() | {
            "shelf": digest(
                review.question.topic, None if is_shared else review.manifest.model_key
            ),
            "pack": digest(listed, review.manifest.model_key, review.blind, review.reader)[:6],
            "rows": _base64(_zipped(listed)),
        }

    def _listed(self, row: Prediction, opened: OpenResult) -> dict[str, Any]:
        if self.review.blind:  # whatever the file holds can be read without answering
            row = row.model_copy(update={"label": ""})
        warnings = [each.kind.replace("_", " ") for each in row.warnings]
        prediction = {"warnings": warnings, "regions": list(opened.regions)}
        return {
            "key": slide_key(opened.result),
            "scan": Scan.of(opened.result).model_dump(),
            "slide_id": self.name(row),
            "prediction": self.review.describe_prediction(row) | prediction,
        }

    def _packed(self) -> Iterator[tuple[Prediction, tuple[OpenResult, str] | SlideError]]:
        def one(row: Prediction) -> tuple[OpenResult, str] | SlideError:
            try:
                opened = self.review.open(row)
                with opened.slide:
                    return opened, self._element(opened)
            except SlideError as error:
                return error

        threads = ThreadPoolExecutor(_THREADS)
        try:
            yield from zip(self.rows, threads.map(one, self.rows), strict=True)
        finally:
            threads.shutdown(cancel_futures=True)

    def _element(self, opened: OpenResult) -> str:
        """Return a slide as lines of base64: its description, its result, and then its pictures."""
        room, blind = 0.75 * self.slide_bytes - _TEXT_BYTES, self.review.blind
        room -= len(result := _result(opened, _MAPS_SHARE * room))
        whole = pack_pictures.overview(opened, room) if _is_small(opened, room) else None
        strongest, samples = [], []
        if not whole or whole.downsample > 1:
            share = room * (_BLIND_FIELDS_SHARE if blind else _FIELDS_SHARE)
            strongest = pack_pictures.fields(
                opened, pack_pictures.result_boxes(opened, share), share
            )
            if blind:
                share = room * _SAMPLES_SHARE
                samples = pack_pictures.fields(
                    opened, pack_pictures.sample_boxes(opened, share), share
                )
            room -= sum(len(picture.data) for picture in (*strongest, *samples))
            whole = pack_pictures.overview(opened, room)
        pictures = {"overview": [whole], "sample": samples, "result": strongest}
        described = opened.describe_slide() | {
            "pictures": [
                {"kind": kind, "box": picture.box, "downsample": picture.downsample}
                for kind, of_kind in pictures.items()
                for picture in of_kind
            ]
        }
        files = (picture.data for of_kind in pictures.values() for picture in of_kind)
        lines = "\n".join(map(_base64, (_zipped(described), result, *files)))
        return (
            f'<script type="text/plain" id="slide-{slide_key(opened.result)}">{lines}\n.</script>\n'
        )


def _is_small(opened: OpenResult, room: float) -> bool:
    """Say whether a whole slide may fit at full resolution."""
    scanned = opened.tiles.plane.scanned
    return scanned.width * scanned.height < 8 * room


def _result(opened: OpenResult, most_bytes: float) -> bytes:
    """Return the maps, regions and strongest tiles. The maps of a huge slide are made coarser."""
    described = opened.describe_result()
    raster = cache(lambda kind, coarser: packed_map(opened.tiles, opened.maps[kind], coarser))
    for own, of_others in _COARSER:
        rasters = {
            kind: raster(kind, own if name == opened.name else of_others)
            for kind, (_, name) in opened.kinds.items()
        }
        if len(data := _zipped(described | {"rasters": rasters})) <= most_bytes:
            return data
    raise SlideError("its regions and maps do not fit. Raise --mb-per-slide.")


def _zipped(value: object) -> bytes:
    return zlib.compress(json.dumps(value, separators=(",", ":")).encode())


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
