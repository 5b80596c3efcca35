"""Copy or download a slide to a node's own disk before it is read."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from wsimil.files.records import digest
from wsimil.slides.formats import open_slide
from wsimil.slides.reader import SlideReader
from wsimil.slides.source import Source


@contextmanager
def staged(
    source: Source, scratch: Path | None, *, owner: Path, tick: Callable[[], None]
) -> Iterator[Path]:
    """Yield the path to open: a temporary copy, or a local slide itself without `scratch`.

    The copy's name depends only on the slide and its `owner`, a store, so that the next run clears
    what a killed one left.
    """
    if not (scratch or source.is_remote):
        yield source.path
        return
    parent = Path(os.path.expandvars(scratch or tempfile.gettempdir()))
    folder = parent / f"wsimil-{digest(owner, source.id)}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700, parents=True)
    try:
        source.copy_into(folder, tick)
        yield folder / source.path.name
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def open_source(source: Source, tick: Callable[[], None] = lambda: None) -> SlideReader:
    """Open a slide, wherever it is. A download goes when `with` ends or the reader is dropped."""
    if not source.is_remote:
        return open_slide(source.path)
    folder = Path(tempfile.mkdtemp(prefix="wsimil-"))
    try:
        source.copy_into(folder, tick)
        slide = open_slide(folder / source.path.name)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    slide.on_exit = weakref.finalize(slide, shutil.rmtree, folder, ignore_errors=True)
    return slide
