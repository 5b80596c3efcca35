"""The former name of an open slide, until its callers use `open_slide` and `picture`."""

from collections.abc import Callable
from pathlib import Path

from wsimil.geometry import Frame, Mask, Pixels
from wsimil.slides.formats import within_limits
from wsimil.slides.openslide_reader import OpenSlideReader
from wsimil.slides.picture import picture


class Slide(OpenSlideReader):
    """An open slide, with OpenSlide's properties."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        within_limits(self)
        self.properties = self._properties

    def picture(self, frame: Frame, tick: Callable[[], None] = lambda: None) -> tuple[Pixels, Mask]:
        """Return `picture(self, frame, tick)`."""
        return picture(self, frame, tick)
