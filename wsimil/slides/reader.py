"""What every kind of slide reader offers. `formats.open_slide` chooses the kind for a file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from PIL import Image

from wsimil.base.errors import SlideError
from wsimil.slides.resolution import StatedResolution
from wsimil.slides.stored_tiles import StoredTiles
from wsimil.specs.geometry import Box, Plane

Colour = tuple[int, int, int]


class CorruptPixelsError(SlideError):
    """A part of a slide cannot be decoded."""


@dataclass(frozen=True, kw_only=True)
class Level:
    """One level of a slide's pyramid."""

    size: tuple[int, int]
    downsample: float
    exact: bool = True
    """Whether `read` gives the level's own pixels, without interpolation. Level 0 must."""


class SlideReader(Protocol):
    """An open slide. Reading is safe from several threads, and every failure is a `SlideError`.

    Label and macro images can identify a patient, and no reader reads them.
    """

    name: str
    """The kind of reader, which is stored with a slide's features."""
    path: Path
    plane: Plane
    levels: Sequence[Level]
    """From the finest to the coarsest."""
    stated: StatedResolution
    """The resolution that the file states."""
    background: Colour
    scenes: Sequence[Box] = ()
    """The parts of the plane that QuPath opens as separate images, if it does."""
    reading_rules: int = 1
    """The first version of the rules for reading files that gave these levels and pixels."""
    on_exit: Callable[[], object] | None = None
    """Called when `with` has closed the slide."""

    def read(
        self,
        corner: tuple[float, float],
        level: int,
        size: tuple[int, int],
        background: Colour | None = None,
    ) -> Image.Image:
        """Return a region in 8-bit RGB, with no colour profile applied.

        `corner` and `size` are in the level's pixels. Tiles have whole corners; any other corner
        may be rounded or interpolated. What was not scanned, or lies off the slide, gets the
        background colour. Raises `CorruptPixelsError` if the region cannot be decoded.
        """

    def close(self) -> None:
        """Release the slide's files."""

    def require_whole(self) -> None:
        """Refuse to tile a file that is cut short, or of whose images only one would be read.

        Opening does not refuse these, so that results made from such a file can still be viewed.
        """

    def warnings(self) -> list[str]:
        """Name what the file holds that is not read."""
        return []

    def icc_profile(self) -> bytes | None:
        """Return the scanner's colour profile, if the file has one."""
        return None

    def stored_tiles(self, level: int) -> StoredTiles | None:
        """Return a level's stored tiles, if decoding them directly is better than `read`."""
        return None

    @property
    def downsamples(self) -> list[float]:
        """Each level's downsample."""
        return [level.downsample for level in self.levels]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        if self.on_exit:
            self.on_exit()
