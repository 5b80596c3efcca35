"""Copy a slide to a node's own disk before it is read."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from wsimil.files import digest
from wsimil.slides.find import Source


@contextmanager
def staged(
    source: Source, scratch: Path | None, *, owner: Path, tick: Callable[[], None]
) -> Iterator[Path]:
    """Yield the path to open: a temporary copy under `scratch`, or the slide itself without one.

    The copy's name depends only on the slide and its `owner`, a store, so that the next run clears
    what a killed one left.
    """
    if not scratch:
        yield source.path
        return
    folder = Path(os.path.expandvars(scratch)) / f"wsimil-{digest(owner, source.id)}"
    try:
        for file in source.files():
            copy = folder / file.relative_to(source.path.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
            tick()
        yield folder / source.path.name
    finally:
        shutil.rmtree(folder, ignore_errors=True)
