"""A change that the served page sends, as entries of a reading."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field

from wsimil.base import limits
from wsimil.files.records import Record
from wsimil.outputs.regions import Region
from wsimil.review.readings import (
    NEVER,
    Drawn,
    Note,
    Reading,
    Time,
    Verdict,
    VerdictName,
    check_region,
)


def _untangled(drawn: Drawn) -> Drawn:
    if drawn.is_tangled:
        raise ValueError(f"an outline may cross itself {limits.OUTLINE_CROSSINGS} times at most")
    return drawn


class Change(Record):
    """The fields of a reading that the page sets. Those that it leaves out stay as they are."""

    model_config = ConfigDict(extra="forbid")

    time: Time | None = None
    """When the reader did it, if that was not just now."""
    answer: str | None = None
    of: Note | None = None
    note: Note = ""
    flagged: bool = False
    seen: bool = False
    marks: dict[str, Annotated[Drawn, AfterValidator(_untangled)] | None] = Field({}, max_length=1)

    def entries(self, before: Reading, *, blind: bool) -> Reading:
        """Return what is to be merged into the reading `before`."""
        time = self.time or before.next_time()
        given = self.model_dump(include={"answer", "note", "flagged"}, exclude_unset=True)
        entries: dict[str, Any] = {k: {"value": x, "time": time} for k, x in given.items()}
        if "answer" in entries:
            entries["answer"]["of"] = self.of
        if blind and _comes_first(time, before):
            answer = entries.pop("answer", None)
            entries |= {"first": answer, "answer": answer} if self.answer else {}
        marks = {key: {"value": drawn, "time": time} for key, drawn in self.marks.items()}
        return Reading.model_validate(
            entries | {"marks": marks, "seen": time if self.seen else None}
        )


def _comes_first(time: str, reading: Reading) -> bool:
    """Answers from two tabs may arrive in another order than they were given in."""
    if not reading.first:
        return reading.answer is None
    return datetime.fromisoformat(time) < datetime.fromisoformat(reading.first.time)


class Judgement(Record):
    """What the page says of a region. A field that it leaves out stays as it is."""

    model_config = ConfigDict(extra="forbid")

    time: Time | None = None
    verdict: VerdictName | None = None
    note: Note = ""
    region: Annotated[Region, AfterValidator(check_region)] | None = None
    """The region as the page showed it, since the maps may have been redrawn since."""

    def entries(self, before: Reading, region: Region) -> Reading:
        """Return what is to be merged into the reading `before`."""
        time, given = self.time or before.next_time(), self.model_fields_set
        if not given & {"verdict", "note"}:
            return Reading()
        judged = Verdict(
            region=region,
            verdict=self.verdict,
            time=time if "verdict" in given else NEVER,
            note=self.note,
            note_time=time if "note" in given else NEVER,
        )
        return Reading(regions={region.id: judged})
