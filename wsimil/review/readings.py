"""What one reader says about one slide.

Every field has its own time, and one that is taken back stays as an empty entry. Two readings
therefore merge to the same result in any order, and however often.
"""

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Annotated, Literal, Self, TypeVar

import shapely
from pydantic import AfterValidator, Field, model_validator
from shapely.geometry.base import BaseGeometry

from wsimil.base import limits
from wsimil.files.records import Record
from wsimil.outputs.regions import Region
from wsimil.review.scans import Scan
from wsimil.review.shapes import enclosed, is_tangled

UNDECIDED = ("unsure", "cannot be judged")
"""The answers that are no diagnosis."""
ARTEFACT = "artefact"
NEVER = "1970-01-01T00:00:00.000Z"
"""The time of a field that has not been set."""
_moment = datetime.fromisoformat
_LAST_YEAR = 9000


def _checked(time: str) -> str:
    if _moment(time).tzinfo is None or not 1970 <= _moment(time).year < _LAST_YEAR:
        raise ValueError("a time needs its zone, and a plausible year")
    return time


Time = Annotated[str, AfterValidator(_checked)]
Note = Annotated[str, Field(max_length=limits.NOTE_CHARACTERS)]
VerdictName = Literal["right", "wrong", "artefact"]
_Pixel = Annotated[float, Field(ge=0, le=limits.SLIDE_EDGE_PX)]


class Entry(Record):
    """Something that a reader said, and when."""

    time: Time


class Answer(Entry):
    """A diagnosis, or one of `UNDECIDED`. None if it was taken back."""

    value: Note | None
    of: Note | None = None
    """The prediction that was judged, if the answer is an opinion of one."""


class SlideNote(Entry):
    """A note on the whole slide."""

    value: Note


class Flag(Entry):
    """Whether the slide is to be looked at again."""

    value: bool


class Verdict(Entry):
    """One region's verdict, and its note. It keeps its outline, so it survives a redraw."""

    region: Region
    verdict: VerdictName | None
    note: Note
    note_time: Time | None = None
    """None in a file of format 1, where `time` is that of the last change to either field."""

    @property
    def times(self) -> list[str]:
        """When its fields were set, the earlier first."""
        times = (self.time, self.note_time or self.time)
        return sorted((time for time in times if time != NEVER), key=_moment) or [NEVER]

    def merged(self, other: "Verdict") -> "Verdict":
        """Return the later verdict, with the later note."""
        if self == other:
            return self
        both = self._timed_beside(other), other._timed_beside(self)
        judged = max(both, key=lambda each: (_moment(each.time), each.verdict or ""))
        noted = max(both, key=lambda each: (_moment(each.note_time or NEVER), each.note))
        return judged.model_copy(update={"note": noted.note, "note_time": noted.note_time})

    def _timed_beside(self, other: "Verdict") -> "Verdict":
        """Give each field of format 1 a time of its own.

        An empty field was taken back if the other field is empty too, or is the one that `other`
        had before. Otherwise it comes from a device on which it was never set.
        """
        if self.note_time:
            return self
        follows = _moment(self.time) > _moment(other.times[-1])
        has_verdict = self.verdict or not self.note or (follows and self.note == other.note)
        has_note = self.note or not self.verdict or (follows and self.verdict == other.verdict)
        times = {"time": has_verdict, "note_time": has_note}
        return self.model_copy(
            update={k: self.time if is_set else NEVER for k, is_set in times.items()}
        )


class Drawn(Record):
    """A point, or the corners of an outline, in level-0 pixels."""

    label: Note
    points: list[tuple[_Pixel, _Pixel]] = Field(min_length=1, max_length=limits.OUTLINE_POINTS)

    @model_validator(mode="after")
    def _is_no_line(self) -> Self:
        if len(self.points) == 2:
            raise ValueError("an outline needs three corners")
        return self

    @cached_property
    def is_tangled(self) -> bool:
        return is_tangled(self.points)

    def area(self, tile_edge: float) -> BaseGeometry:
        """Return a valid area, which may be empty. A point stands for a square of one tile."""
        if len(self.points) == 1:
            return shapely.Point(self.points[0]).buffer(tile_edge / 2, cap_style="square")
        return shapely.Polygon() if self.is_tangled else enclosed(self.points)


class Mark(Entry):
    """What a reader drew. None if it was removed."""

    value: Drawn | None


_E = TypeVar("_E", bound=Entry)


def _age(entry: Entry) -> tuple[datetime, str]:
    return _moment(entry.time), entry.model_dump_json()


def _later(*entries: _E | None) -> _E | None:
    return max(filter(None, entries), key=_age, default=None)


def _each_merged(
    one: Mapping[str, _E], other: Mapping[str, _E], merge: Callable[[_E, _E], _E]
) -> dict[str, _E]:
    both = {key: merge(one[key], other[key]) for key in one.keys() & other.keys()}
    return dict(sorted({**one, **other, **both}.items()))


class Reading(Record):
    """One reader's review of one scan."""

    reader: str = ""
    """Empty for the viewer without `--reader`."""
    scan: Scan = Scan()
    first: Answer | None = None
    """The earliest answer on a page that hid the result. See `blind`."""
    seen: Time | None = None
    """When the reader was first shown the slide with a model's result."""
    answer: Answer | None = None
    note: SlideNote | None = None
    flagged: Flag | None = None
    regions: dict[str, Verdict] = {}
    marks: dict[str, Mark] = {}

    @property
    def final(self) -> str | None:
        return self.answer.value if self.answer else None

    @property
    def blind(self) -> str | None:
        """The first answer, unless the reader had seen a result by then, on whatever page."""
        if not self.first:
            return None
        seen = self.first_seen
        return None if seen and _moment(seen) < _moment(self.first.time) else self.first.value

    @property
    def first_seen(self) -> str | None:
        """Whoever judged a region, or answered with no blind answer before, has seen a result."""
        times = [self.seen, *(each.times[0] for each in self.regions.values())]
        if self.answer and not self.first:
            times.append(self.answer.time)
        return min(filter(None, times), key=_moment, default=None)

    @property
    def drawn(self) -> dict[str, Drawn]:
        return {key: mark.value for key, mark in self.marks.items() if mark.value}

    @property
    def n_marks(self) -> int:
        """How many points there are, and outlines that have an area."""
        return sum(not each.area(1).is_empty for each in self.drawn.values())

    @property
    def judged(self) -> dict[str, Verdict]:
        """The regions that have a verdict or a note."""
        return {key: each for key, each in self.regions.items() if each.verdict or each.note}

    @property
    def latest(self) -> datetime | None:
        """When the reader last said anything. Only looking does not count."""
        return max(map(_moment, self._times()), default=None)

    def _times(self) -> Iterator[str]:
        entries = (self.answer, self.note, self.flagged, *self.marks.values())
        yield from (each.time for each in entries if each)
        yield from (each.times[-1] for each in self.regions.values())

    def next_time(self) -> str:
        """Return the time for a new entry: now, or just after one from a clock that was ahead."""
        now = datetime.now(UTC)
        time = max(now, self.latest + timedelta(milliseconds=1)) if self.latest else now
        return time.isoformat(timespec="milliseconds")

    def merged(self, other: "Reading") -> "Reading":
        """Return the later of each entry, but the earlier first answer and first sight."""
        return Reading(
            reader=self.reader,
            scan=self.scan.completed(other.scan),
            first=min(filter(None, (self.first, other.first)), key=_age, default=None),
            seen=min(filter(None, (self.first_seen, other.first_seen)), key=_moment, default=None),
            answer=_later(self.answer, other.answer),
            note=_later(self.note, other.note),
            flagged=_later(self.flagged, other.flagged),
            regions=_each_merged(self.regions, other.regions, Verdict.merged),
            marks=_each_merged(self.marks, other.marks, lambda *both: max(both, key=_age)),
        )


def check_region(region: Region) -> Region:
    """Return a region that a page has sent, if its outline is a valid area on a slide."""
    try:
        shape = region.shape
    except (ValueError, LookupError, TypeError, AttributeError, shapely.errors.ShapelyError):
        raise ValueError("a region's outline is no geometry") from None
    is_area = shape.geom_type in ("Polygon", "MultiPolygon") and shape.is_valid and shape.area > 0
    if not (is_area and max(map(abs, shape.bounds)) <= 2 * limits.SLIDE_EDGE_PX):
        raise ValueError("a region's outline is no valid area")
    return region
