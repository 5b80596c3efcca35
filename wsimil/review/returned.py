"""The file that a page downloads, and that a reader sends back."""

import json
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError, model_validator

from wsimil.base import limits
from wsimil.base.errors import InputError
from wsimil.files.records import Record, digest
from wsimil.review.question import Topic
from wsimil.review.readings import Reading, check_region

FORMAT = 2
_REMEDY = "Ask for the file that the pack's button 'Save answers' downloads."


def folder_key(results: Path) -> str:
    """Return what stands for a results folder, without giving its path away."""
    return digest(results.resolve())


class ReturnedFile(Record):
    """One reader's answers. Slides go by keys, so it names none."""

    format: int
    model_key: str
    topic: Topic | None = None
    """Format 1 has none."""
    origin: str | None = None
    """The `folder_key` of the results that it was packed from."""
    reader: str = Field(max_length=limits.READER_CHARACTERS)
    readings: dict[str, Reading]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.format == 1 and not self.reader.strip():
            raise ValueError("it names no reader")
        for reading in self.readings.values():
            for each in reading.regions.values():
                check_region(each.region)
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file, or say why it is not one of these."""
        try:
            stored = json.loads(_within_limits(path))
            if stored["format"] > FORMAT:
                raise InputError(f"{path} comes from a newer wsimil's pack. Upgrade wsimil.")
            if len(stored["readings"]) > limits.RETURNED_SLIDES:
                raise InputError(f"{path} has over {limits.RETURNED_SLIDES:,} slides. {_REMEDY}")
            return cls.model_validate(stored)
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}. Check its path.") from None
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
            cause = ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]]))
            raise InputError(f"{path} is damaged ({cause[:200]}). {_REMEDY}") from None
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            raise InputError(f"{path} holds no answers, or is cut short. {_REMEDY}") from None


def _within_limits(path: Path) -> bytes:
    """Count in the text, since parsing and checking take many times its size in memory."""
    if path.stat().st_size > limits.RETURNED_BYTES:
        raise InputError(f"{path} is over {limits.RETURNED_BYTES >> 20} MB. {_REMEDY}")
    text = path.read_bytes()
    if text.count(b"{") > limits.RETURNED_ENTRIES:
        raise InputError(f"{path} has over {limits.RETURNED_ENTRIES:,} entries. {_REMEDY}")
    if max(text.count(b"["), text.count(b",") // 2) > limits.RETURNED_POINTS:
        raise InputError(f"{path} has over {limits.RETURNED_POINTS:,} corners. {_REMEDY}")
    return text
