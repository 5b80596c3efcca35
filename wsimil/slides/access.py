"""Call functions on an open slide, whichever process has it open."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from wsimil.slides.reader import SlideReader

_T = TypeVar("_T")
Tick = Callable[[], None]
"""Called often during long work, to show that it has not hung."""


class SlideAccess(Protocol):
    """A slide that is open in this process or in a reader process."""

    def call(self, function: Callable[[SlideReader, Tick], _T], tick: Tick) -> _T:
        """Return `function(slide, tick)`. The function and its result must be picklable."""


@dataclass(frozen=True)
class LocalSlide:
    """A slide that is open in this process."""

    slide: SlideReader

    def call(self, function: Callable[[SlideReader, Tick], _T], tick: Tick) -> _T:
        return function(self.slide, tick)
