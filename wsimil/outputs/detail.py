"""A slide's `detail.json`: the scores of cells smaller than a tile, along its regions' borders."""

from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np

from wsimil.files.records import Record
from wsimil.files.writing import write_text
from wsimil.outputs import keys
from wsimil.outputs.results import SlideResult
from wsimil.settings import Drawing
from wsimil.specs.geometry import Coords

DETAIL_FILE = "detail.json"


class Detail(Record):
    """Some tiles, each cut into n × n cells."""

    key: str
    name: str
    """The class that the scores are for."""
    n: int
    rows: list[int]
    """The tiles' rows in `tiles.csv`."""
    scores: list[list[float]]
    """For each of these tiles, its cells' scores, row by row."""
    shifted_tiles: int
    """How many tiles were encoded for them."""

    @classmethod
    def read(cls, folder: Path, result: SlideResult, drawing: Drawing) -> Self | None:
        """Return a slide's detail, if it has been computed for this result and these settings."""
        with suppress(FileNotFoundError, ValueError):
            found = cls.model_validate_json((folder / DETAIL_FILE).read_bytes())
            name = drawing.show_class or result.explained_output
            return found if found.key == keys.detail_key(result.key, name, drawing.detail) else None
        return None

    def write(self, folder: Path) -> None:
        """Write it."""
        write_text(folder / DETAIL_FILE, self.model_dump_json())

    def corners(self, coords: Coords, edge: int) -> tuple[Coords, Coords]:
        """Return the cells' top-left and bottom-right corners, each (tiles, n², 2)."""
        cuts = np.arange(self.n + 1) * edge // self.n
        first, past = (
            np.stack(np.meshgrid(c, c), -1).reshape(-1, 2) for c in (cuts[:-1], cuts[1:])
        )
        tiles = coords[self.rows][:, None]
        return tiles + first, tiles + past
