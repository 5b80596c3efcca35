"""A results folder: `results.json`, and each slide's `slide.json` and `tiles.csv`."""

import csv
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from wsimil.errors import SlideError
from wsimil.files import Manifest, Record, atomic, write_json
from wsimil.geometry import Coords, Plane
from wsimil.settings import Drawing

Values = NDArray[np.float64]
RESERVED_IDS = (
    *("results.json", "predictions.csv", "patients.csv", "metrics.json", "report.html"),
    *("verdicts.csv", "evaluation.json", "evaluation.csv", "store", "logs"),
)
"""A slide's folder cannot have these names."""


def usual_class(classes: list[str], prediction: str) -> str:
    """Return the class that pages and overlays are about: the positive one of two, or the call."""
    return classes[1] if len(classes) == 2 else prediction


class Prediction(Record):
    """A row of `predictions.csv`."""

    slide_id: str
    patient_id: str = ""
    status: Literal["done", "failed"]
    prediction: str = ""
    probabilities: list[float] = []
    n_tiles: int | None = None
    fold: str = ""
    warnings: list[str] = []
    label: str = ""
    site: str = ""


class ResultsManifest(Manifest):
    """`results.json`."""

    FILE: ClassVar[str] = "results.json"
    MADE_BY: ClassVar[str] = "`wsimil predict`"

    model: str
    model_key: str
    store: str
    encoder: str
    classes: list[str]
    thresholds: list[float]
    slides: list[Prediction]
    drawing: Drawing = Drawing()


class SlideResult(Record):
    """`slide.json`: the slide, and the prediction that its tiles add up to."""

    slide_id: str
    key: str
    """Changes with the model and the features."""
    bag: list[str]
    """The slides that were pooled. Attention and evidence add up over all of them."""
    fold: str | None
    classes: list[str]
    prediction: str
    probabilities: list[float]
    logit: list[float]
    bias: list[float]
    n_tiles: int
    concepts: int
    distance: float
    """Of the slide's mean feature from the training slides'."""
    tile_px_level0: int | None
    has_coords: bool
    plane: Plane | None
    path: str | None
    fingerprint: str | None

    @classmethod
    def read(cls, folder: Path) -> "SlideResult | None":
        """Return a slide's result, if it has a whole one."""
        with suppress(FileNotFoundError, ValueError):
            if (folder / "tiles.csv").exists():
                return cls.model_validate_json((folder / "slide.json").read_bytes())
        return None

    @classmethod
    def require(cls, folder: Path) -> "SlideResult":
        """Return a slide's result, which should be there."""
        if not (result := cls.read(folder)):
            raise SlideError(f"{folder} has lost its result. Run `wsimil predict` again.")
        return result

    def write(self, folder: Path) -> None:
        """Write it, after `tiles.csv`."""
        write_json(folder / "slide.json", self.model_dump(mode="json"))

    @property
    def usual_class(self) -> str:
        return usual_class(self.classes, self.prediction)


@dataclass(frozen=True)
class Tiles:
    """`tiles.csv`. Without coordinates or a tile size, those cells are empty."""

    coords: Coords | None
    edge: int | None
    columns: dict[str, Values]
    """attention, score_<class>…, evidence_<class>…, concept_<n>…"""

    def write(self, folder: Path) -> None:
        """Write the table."""
        place = "," if self.coords is None else "%d,%d"
        line = f"{place},{self.edge or ''}" + ",%.7g" * len(self.columns)
        parts: list[Any] = [] if self.coords is None else [self.coords]
        rows = np.column_stack([*parts, *self.columns.values()])
        with (
            atomic(folder / "tiles.csv") as part,
            part.open("w", encoding="utf-8", newline="") as file,
        ):
            csv.writer(file, lineterminator="\n").writerow(["x", "y", "size", *self.columns])
            np.savetxt(file, rows, line)

    @classmethod
    def read(cls, folder: Path, result: SlideResult) -> "Tiles":
        """Read a slide's table."""
        path = folder / "tiles.csv"
        try:
            with path.open(encoding="utf-8", newline="") as file:
                names = next(csv.reader(file))[3:]
                wanted = [*range(2 if result.has_coords else 0), *range(3, 3 + len(names))]
                rows = np.loadtxt(file, delimiter=",", usecols=wanted, ndmin=2)
            if len(rows) != result.n_tiles:
                raise ValueError("rows are missing")
        except (ValueError, StopIteration) as error:
            raise SlideError(
                f"{path} is damaged ({error}). Delete it, and predict again."
            ) from None
        coords = rows[:, :2].astype(np.int64) if result.has_coords else None
        return cls(
            coords, result.tile_px_level0, dict(zip(names, rows.T[-len(names) :], strict=True))
        )


@dataclass(frozen=True)
class Placed:
    """Tiles whose place on a slide is known, which is all that drawing needs."""

    coords: Coords
    edge: int
    columns: dict[str, Values]
    plane: Plane
