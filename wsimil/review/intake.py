"""Take returned files into a results folder, each as far as its scans are known there."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from wsimil.base import limits
from wsimil.base.errors import InputError, counted
from wsimil.outputs.results import ResultsManifest
from wsimil.review.names import reader_name
from wsimil.review.question import Question
from wsimil.review.readings import UNDECIDED, Reading
from wsimil.review.released import ReleasedKeys
from wsimil.review.returned import ReturnedFile, folder_key
from wsimil.review.scans import Scan, Slides
from wsimil.review.stored import known_spelling, save_reading

log = logging.getLogger(__name__)

_EARLIER_MODEL = "an earlier model"


def take_in(results: Path, question: Question, places: Sequence[Path]) -> dict[str, str]:
    """Merge the files' readings with those already there. The caller holds the lock.

    Returns the cause for each file that was refused, or taken in only in part. If all files are
    refused, that is an error.
    """
    if not (paths := list(dict.fromkeys(_files(places)))):
        return {}
    intake, refused, partly = _Intake(results, question), {}, {}
    for path in paths:
        is_unique = sum(each.name == path.name for each in paths) == 1
        name = path.name if is_unique else str(path)
        try:
            if left_out := intake.take(path):
                partly[name] = f"{' '.join(left_out)} The rest was taken in. Keep the file."
        except InputError as error:
            refused[name] = str(error)
    if len(refused) == len(paths):
        raise InputError(f"{' '.join(refused.values())} Nothing was taken in.")
    return refused | partly


def _files(places: Sequence[Path]) -> Iterator[Path]:
    for place in places:
        files = sorted(place.glob("[!.]*.json")) if place.is_dir() else [place]
        if not files:
            raise InputError(f"{place} holds no .json file. Give the files that readers returned.")
        yield from files


class _Intake:
    def __init__(self, results: Path, question: Question) -> None:
        self.results, self.question = results, question
        self.slides = Slides(results, question.manifest)
        self.released = ReleasedKeys(results, question.manifest, self.slides)

    def take(self, path: Path) -> list[str]:
        """Check a whole file, and then save it. Returns sentences on what was left out."""
        file = ReturnedFile.read(path)
        if self._is_on_another_topic(file):
            raise InputError(
                f"{path} answers another question{f' ({file.topic})' if file.topic else ''} than "
                f"that of {self.results} ({self.question.topic}). Give it to the results that it "
                "was packed from."
            )
        homes = self._homes(file)
        if file.readings and not homes:
            raise InputError(
                f"{path} answers a pack of other results than {self.results}: its slides differ. "
                "Give it to results that have those scans."
            )
        reader = known_spelling(self.results, reader_name(file.reader or None))
        news = [(home, self._as_stored(file, key, reader, home)) for key, home in homes.items()]
        left_out, changed = self._left_out(file, homes), 0
        for slide_id, reading in news:
            try:
                before, after = save_reading(self.results / slide_id, reading)
            except InputError as error:
                left_out.append(str(error))
            else:
                changed += before.latest != after.latest or before.final != after.final
                _log_replaced_notes(slide_id, before, reading, after)
        read = sum(bool(reading.latest) for _, reading in news)
        log.info("%s: %d slides read by %s, %d with news.", path.name, read, reader, changed)
        return left_out

    def _is_on_another_topic(self, file: ReturnedFile) -> bool:
        if file.model_key == self.question.manifest.model_key:
            return False
        if topic := file.topic:
            # A corrected label may be in another column. The folder's stored answers stay, too.
            if file.origin == folder_key(self.results):
                topic = topic.model_copy(update={"column": None})
            return topic.differs_from(self.question.topic)
        # Format 1 does not say. Its own results may lie beside these, as those of biomarkers do.
        for other in self.results.parent.glob(f"*/{ResultsManifest.FILE}"):
            with suppress(InputError, OSError):
                if ResultsManifest.read(other.parent).model_key == file.model_key:
                    return Question.of(other.parent).topic.differs_from(self.question.topic)
        given = {each.final for each in file.readings.values()} - {None, *UNDECIDED}
        return not given <= set(self.question.answers)

    def _homes(self, file: ReturnedFile) -> dict[str, str]:
        """Return the slide for each of the file's keys that has one."""
        found = {key: (self.slides.named(key), each.scan) for key, each in file.readings.items()}
        if file.format == 1:
            found = dict(self.released.find(file.model_key, file.readings.keys()))
        homes = {key: self.slides.with_scan(scan, named) for key, (named, scan) in found.items()}
        return {key: home for key, home in homes.items() if home}

    def _as_stored(self, file: ReturnedFile, key: str, reader: str, slide_id: str) -> Reading:
        reading, question = file.readings[key], self.question
        marks = {k: m for k, m in reading.marks.items() if not (m.value and m.value.is_tangled)}
        scan = Scan.of(self.slides.results[slide_id]).completed(reading.scan)
        answer, is_earlier = reading.answer, file.model_key != question.manifest.model_key
        if answer and answer.of is None and not question.diagnoses:
            judged = _EARLIER_MODEL if is_earlier else self.slides.results[slide_id].prediction
            answer = answer.model_copy(update={"of": judged})
        own = {"reader": reader, "scan": scan, "answer": answer, "marks": marks}
        return reading.model_copy(update=own)

    def _left_out(self, file: ReturnedFile, homes: dict[str, str]) -> list[str]:
        sentences = []
        if unknown := sum(key not in homes for key, each in file.readings.items() if each.latest):
            sentences.append(
                f"{unknown} of its slides are scans that these results do not have. Predict those "
                "scans into this folder, and give the file again."
            )
        if tangled := [
            slide_id
            for key, slide_id in homes.items()
            if any(each.is_tangled for each in file.readings[key].drawn.values())
        ]:
            what = f"Slides whose outline crosses itself over {limits.OUTLINE_CROSSINGS:,} times"
            sentences.append(f"{counted(what, tangled)} Ask for it to be drawn again.")
        return sentences


def _log_replaced_notes(slide_id: str, before: Reading, news: Reading, after: Reading) -> None:
    """Of two notes from two devices the later one stands, so the log keeps the other."""
    kept = _notes(after)
    for place, note in {*_notes(before).items(), *_notes(news).items()}:
        if note not in kept[place]:
            log.debug("%s: a later note of %s replaces %r.", slide_id, after.reader, note)


def _notes(reading: Reading) -> dict[str, str]:
    on_slide = {"": reading.note.value} if reading.note else {}
    return on_slide | {key: each.note for key, each in reading.regions.items()}
