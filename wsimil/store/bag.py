"""One slide's features, as every reader sees them: without the tiles that were left out."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsimil.errors import SlideError
from wsimil.files import digest
from wsimil.geometry import Coords
from wsimil.store import arrays
from wsimil.store.records import FeatureRecord, SlideRecord


class Bag:
    """The kept tiles of a slide. `damaged` makes the error for a fault met while reading."""

    def __init__(
        self,
        group: Path,
        slide: SlideRecord,
        features: FeatureRecord,
        damaged: Callable[[str], SlideError],
    ) -> None:
        self.slide, self.features = slide, features
        self._group, self._damaged = group, damaged
        self._kept = np.ones(slide.n_tiles, bool)
        for rows in (slide.excluded, *features.dropped.values()):
            self._kept[rows] = False

    def __len__(self) -> int:
        return int(self._kept.sum())

    @property
    def version(self) -> str:
        """A value that changes whenever the bag does."""
        return digest(self.features.checksum, self.slide.excluded)

    @property
    def left_out(self) -> dict[str, int]:
        """How many of the stored rows are not kept, by reason."""
        reasons = {"excluded": self.slide.excluded, **self.features.dropped}
        return {reason: len(rows) for reason, rows in reasons.items() if rows}

    @property
    def warnings(self) -> list[str]:
        """What a reader of this slide's result should know."""
        return self.slide.warnings + [
            f"{count} of {self.slide.n_tiles} tiles left out as {reason}"
            for reason, count in self.left_out.items()
            if reason != "blurred" or count > self.slide.n_tiles / 2
        ]

    @cached_property
    def _array(self) -> Any:
        return arrays.open_array(self._group / "features" / self.features.encoder.name)

    def spans(self) -> list[slice]:
        """Return the stored chunks that hold kept tiles, to be given to `read`."""
        step = arrays.chunk_rows(self.slide.n_tiles)
        every = (slice(start, start + step) for start in range(0, self.slide.n_tiles, step))
        return [span for span in every if self._kept[span].any()]

    def read(self, span: slice = slice(None)) -> NDArray[np.float16]:
        """Return the kept features of a span, or all: (rows, D)."""
        return self._checked(lambda: self._array[span], span)

    def coords(self) -> Coords | None:
        """Return the kept tiles' corners, if the slide has coordinates."""
        if not self.slide.has_coords:
            return None
        return self._checked(lambda: arrays.open_array(self._group / "coords")[:], slice(None))

    def _checked(self, read: Callable[[], Any], span: slice) -> NDArray[Any]:
        kept = self._kept[span]
        try:
            values: NDArray[Any] = read()
            values = values if kept.all() and len(values) == len(kept) else values[kept]
        except (FileNotFoundError, ValueError, LookupError, TypeError) as error:
            raise self._damaged(str(error).partition(". ")[0]) from None
        if arrays.has_holes(values):
            raise self._damaged("a chunk is missing")
        return values
