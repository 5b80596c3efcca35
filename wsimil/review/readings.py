"""What one reader says about one slide, and the file in which a pack's answers come back.

Every entry has its own time, and one that is taken back stays as an empty entry. Two readings
therefore merge to the same result in any order, and however often.
"""

import json
import unicodedata
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

import shapely
from pydantic import AfterValidator, Field, ValidationError, model_validator
from shapely.geometry.base import BaseGeometry

from wsimil import limits
from wsimil.errors import InputError
from wsimil.files import Record, digest
from wsimil.outputs.regions import Region

UNDECIDED = ("unsure", "cannot be judged")
"""The answers that are no diagnosis."""
ARTEFACT = "artefact"
_FORMAT = 1
_MALFORMED = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    shapely.errors.ShapelyError,
)


def _with_zone(time: str) -> str:
    if datetime.fromisoformat(time).tzinfo is None:
        raise ValueError("a time needs its zone")
    return time


Note = Annotated[str, Field(max_length=limits.NOTE_CHARACTERS)]
_Pixel = Annotated[float, Field(ge=0, le=limits.SLIDE_EDGE_PX)]


class Entry(Record):
    """Something that a reader said, and when."""

    time: Annotated[str, AfterValidator(_with_zone)]


class Answer(Entry):
    """A diagnosis, or one of `UNDECIDED`. None if it was taken back."""

    value: str | None


class SlideNote(Entry):
    """A note on the whole slide."""

    value: Note


class Flag(Entry):
    """Whether the slide is to be looked at again."""

    value: bool


class Verdict(Entry):
    """One region's verdict, its note, or both. It keeps its outline, so it survives a redraw."""

    region: Region
    verdict: Literal["right", "wrong", "artefact"] | None
    note: Note


class Drawn(Record):
    """A point, or the corners of an outline, in level-0 pixels."""

    label: str
    points: list[tuple[_Pixel, _Pixel]] = Field(min_length=1, max_length=limits.OUTLINE_POINTS)

    @model_validator(mode="after")
    def _is_no_line(self) -> Self:
        if len(self.points) == 2:
            raise ValueError("an outline needs three corners")
        return self

    def area(self, tile_edge: float) -> BaseGeometry:
        """Return a valid area. A point stands for a square as large as a tile."""
        if len(self.points) == 1:
            return shapely.Point(self.points[0]).buffer(tile_edge / 2, cap_style="square")
        polygon = shapely.Polygon(self.points)
        return shapely.make_valid(polygon, method="structure", keep_collapsed=False)


class Mark(Entry):
    """What a reader drew. None if it was removed."""

    value: Drawn | None


_E = TypeVar("_E", bound=Entry)


def _age(entry: Entry) -> tuple[datetime, str]:
    return datetime.fromisoformat(entry.time), entry.model_dump_json()


def _later(*entries: _E | None) -> _E | None:
    return max(filter(None, entries), key=_age, default=None)


def _later_of_each(one: Mapping[str, _E], other: Mapping[str, _E]) -> dict[str, _E]:
    both = {key: max(one[key], other[key], key=_age) for key in one.keys() & other.keys()}
    return dict(sorted({**one, **other, **both}.items()))


class Reading(Record):
    """One reader's review of one slide."""

    reader: str = ""
    """Empty for the viewer without `--reader`."""
    first: Answer | None = None
    """The answer that was given blind. It never changes."""
    answer: Answer | None = None
    note: SlideNote | None = None
    flagged: Flag | None = None
    regions: dict[str, Verdict] = {}
    marks: dict[str, Mark] = {}

    @property
    def final(self) -> str | None:
        return self.answer.value if self.answer else None

    @property
    def drawn(self) -> dict[str, Drawn]:
        return {key: mark.value for key, mark in self.marks.items() if mark.value}

    @property
    def judged(self) -> dict[str, Verdict]:
        """The regions that have a verdict or a note."""
        return {key: each for key, each in self.regions.items() if each.verdict or each.note}

    @property
    def latest(self) -> datetime | None:
        return max((datetime.fromisoformat(each.time) for each in self._entries()), default=None)

    def _entries(self) -> Iterator[Entry]:
        yield from filter(None, (self.answer, self.note, self.flagged))
        yield from (*self.regions.values(), *self.marks.values())

    def next_time(self) -> str:
        """Return the time for a new entry: now, or just after one from a clock that was ahead."""
        now = datetime.now(UTC)
        time = max(now, self.latest + timedelta(milliseconds=1)) if self.latest else now
        return time.isoformat(timespec="milliseconds")

    def merged(self, other: "Reading") -> "Reading":
        """Return the later of each entry, and the earlier of the first answers."""
        return Reading(
            reader=self.reader,
            first=min(filter(None, (self.first, other.first)), key=_age, default=None),
            answer=_later(self.answer, other.answer),
            note=_later(self.note, other.note),
            flagged=_later(self.flagged, other.flagged),
            regions=_later_of_each(self.regions, other.regions),
            marks=_later_of_each(self.marks, other.marks),
        )


def reader_name(typed: str | None) -> str:
    """Return a reader's name, tidied, or an empty string if none was given."""
    if typed is None:
        return ""
    name = " ".join(unicodedata.normalize("NFC", typed).split())
    if not name or len(name) > limits.READER_CHARACTERS:
        raise InputError(f"A reader's name needs 1 to {limits.READER_CHARACTERS} characters.")
    return name


def reader_key(name: str) -> str:
    """Return what tells readers apart. Case does not."""
    return digest(name.casefold())


class ReturnedFile(Record):
    """The answers to a pack. Slides go by `slide_key`, so it names none."""

    model_key: str
    reader: str = Field(max_length=limits.READER_CHARACTERS)
    readings: dict[str, Reading]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file, or say why it is not one of these."""
        remedy = "Ask for the file that the pack's button 'Save answers' downloads."
        try:
            if path.stat().st_size > limits.RETURNED_BYTES:
                raise InputError(f"{path} is over {limits.RETURNED_BYTES >> 20} MB. {remedy}")
            stored = json.loads(path.read_bytes())
            if stored["format"] > _FORMAT:
                raise InputError(f"{path} comes from a newer wsimil's pack. Upgrade wsimil.")
            file = cls.model_validate(stored)
            verdicts = (v for reading in file.readings.values() for v in reading.regions.values())
            if not (file.reader.strip() and all(each.region.shape.area > 0 for each in verdicts)):
                raise ValueError("it has no reader, or an empty region")
            return file
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}. Check its path.") from None
        except ValidationError as error:
            problem = error.errors()[0]
            cause = f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
            raise InputError(f"{path} is damaged ({cause}). {remedy}") from None
        except _MALFORMED:
            raise InputError(f"{path} holds no answers, or is cut short. {remedy}") from None
