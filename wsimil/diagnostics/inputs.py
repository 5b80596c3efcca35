"""Prepare what the user gave the doctor: some slides to read, and a folder to lock."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wsimil.base.errors import InputError, WsimilError
from wsimil.files.locks import file_lock
from wsimil.slides.find import Slides, Source, find_slides

_SLIDES_TO_READ = 3


def sample_slides(slides: Slides) -> list[Source]:
    """Return a few slides, spread over the cohort. Messages that could name one are withheld."""
    logger = logging.getLogger("wsimil.slides")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        sources = find_slides(slides)
    except WsimilError:
        raise InputError(
            "The slides cannot be listed. Check the path; `wsimil check` gives the cause."
        ) from None
    finally:
        logger.setLevel(level)
    count = min(_SLIDES_TO_READ, len(sources))
    return [sources[index * len(sources) // count] for index in range(count)]


@contextmanager
def holding_a_lock(out: Path) -> Iterator[Path]:
    """Hold a lock in `out`, or in the folder where it would be made. Nothing is left behind."""
    existing = next(folder for folder in (out, *out.parents) if folder.exists())
    try:
        temporary = tempfile.TemporaryDirectory(
            prefix=".wsimil-doctor-", dir=existing, ignore_cleanup_errors=True
        )
    except OSError as error:
        raise InputError(
            f"The output folder cannot be written: {error.strerror}. Choose another."
        ) from None
    with temporary as folder, file_lock(Path(folder, "lock")):
        yield Path(folder, "lock")
