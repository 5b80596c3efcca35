"""The files of a slide's drawings, and `drawing.json`, which says what they show."""

from contextlib import suppress
from pathlib import Path
from typing import Self

from wsimil.base.errors import InputError
from wsimil.files.ownership import is_own, remove, require_free
from wsimil.files.records import Record
from wsimil.files.writing import atomic, write_json
from wsimil.outputs import keys
from wsimil.outputs.detail import DETAIL_FILE
from wsimil.outputs.regions import Region
from wsimil.outputs.results import SlideResult
from wsimil.settings import Drawing

MAP_FILES = ("tiles.geojson", "regions.geojson", "regions.csv", "heatmap.tif")
PICTURES = ("overlay.png", "preview.jpg", "for.jpg", "against.jpg", "examples.jpg")
"""These show tissue, so they cannot be drawn again without the slide."""
EXAMPLE_PX = 256
"""The edge of each tile in `examples.jpg`."""
_EARLIER = "earlier"


class Example(Record):
    """A slide's strongest tile for a class or a concept, for the report's galleries."""

    of: str
    concept: bool
    row: int
    """In `tiles.csv`."""
    strength: float
    """Comparable between slides: a class's score, or a concept's attention over its mean."""


class DrawingRecord(Record):
    """`drawing.json`. It is written last."""

    key: str
    title: str
    name: str
    """The class that is shown."""
    origin: tuple[int, int]
    regions: list[Region]
    files: list[str]
    examples: list[Example] = []
    """The tiles in `examples.jpg`, from left to right."""

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Return a slide's record, if it has been drawn."""
        with suppress(FileNotFoundError, ValueError):
            return cls.model_validate_json((folder / "drawing.json").read_bytes())
        return None

    def write(self, folder: Path, pictures: list[str]) -> None:
        """Write the record, and remove the drawings that these files and pictures supersede."""
        for name in {*asap_files(folder), *(PICTURES if pictures else ())} - {
            *self.files,
            *pictures,
        }:
            remove(folder / name)
        if pictures:
            remove(folder / _EARLIER)
        write_json(folder / "drawing.json", self.model_dump(mode="json"))


def asap_files(folder: Path) -> list[str]:
    """Return the names of a slide's likelihood map and XML, by which ASAP finds them."""
    return [f"{folder.name}_likelihood_map.tif", f"{folder.name}.xml"]


def drawing_files(folder: Path, drawing: Drawing) -> list[Path]:
    """Return every file that drawing a slide with these settings may write."""
    for_asap = asap_files(folder) if drawing.asap else []
    return [folder / name for name in ("drawing.json", *MAP_FILES, *PICTURES, *for_asap)]


def result_files(folder: Path) -> list[Path]:
    """Return the files that predicting a slide writes."""
    return [folder / "slide.json", folder / "tiles.csv"]


def is_drawn(folder: Path, result: SlideResult, drawing: Drawing) -> bool:
    """Say whether all drawings, including the overlay, exist with these settings."""
    record = DrawingRecord.read(folder)
    if not record or record.key != keys.drawing_key(result.key, drawing):
        return False
    return all((folder / name).exists() for name in (*record.files, "overlay.png"))


def remove_result(folder: Path) -> None:
    """Remove a slide's result and maps, so that none is taken for a newer one. Verdicts stay."""
    if folder.is_symlink():
        return
    for path in (*result_files(folder), folder / DETAIL_FILE):
        remove(path)
    remove_drawings(folder)


def remove_drawings(folder: Path) -> None:
    """Remove a slide's maps. Its pictures move to `earlier/`, since the slide may be gone."""
    if folder.is_symlink():
        return
    for name in ("drawing.json", *MAP_FILES, *asap_files(folder)):
        remove(folder / name)
    for picture in filter(is_own, (folder / name for name in PICTURES)):
        with suppress(InputError):  # somebody else's file there stays, and ours can be drawn again
            require_free(folder, [Path(_EARLIER, picture.name)])
            with atomic(folder / _EARLIER / picture.name) as part:
                part.write_bytes(picture.read_bytes())
        remove(picture)
