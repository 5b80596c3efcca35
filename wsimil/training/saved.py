"""A model's folder: `model.json`, and safetensors files for its members."""

from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from safetensors import SafetensorError

from wsimil.errors import InputError
from wsimil.files import Manifest, Record
from wsimil.settings import Tiling
from wsimil.store.records import EncoderCard
from wsimil.store.store import describe
from wsimil.training.moments import Familiar


class MemberRecord(Record):
    """One network. Its file holds the weights, and the `mean` and `std` of its training tiles."""

    file: str
    network: str
    options: dict[str, Any]
    fold: str
    weight: float
    scale: float
    shift: list[float]


class FoldRecord(Record):
    """The slides that a fold's members never saw, and the thresholds that they were called with."""

    held_out: list[str]
    thresholds: list[float]


class SeenSlide(Record):
    """A slide of the training cohort."""

    patient_id: str | None
    fingerprint: str | None
    features: str


class ModelManifest(Manifest):
    """`model.json`."""

    FILE: ClassVar[str] = "model.json"
    MADE_BY: ClassVar[str] = "`wsimil train`"

    key: str
    """Changes with anything that the model was made from."""
    classes: list[str]
    """Of two, the second is the positive one."""
    thresholds: list[float]
    tiling: Tiling | None
    encoder: EncoderCard
    bag: Literal["slide", "patient"]
    members: list[MemberRecord]
    folds: dict[str, FoldRecord]
    trained_on: dict[str, SeenSlide]
    familiar_centre: list[float]
    familiar_spread: list[float]
    familiar_limit: float

    @property
    def familiar(self) -> Familiar:
        centre, spread = np.array(self.familiar_centre), np.array(self.familiar_spread)
        return Familiar(centre, spread, self.familiar_limit)

    def differences(self, tiling: Tiling | None, card: EncoderCard) -> list[str]:
        """Say how some features differ from those that the model was trained on."""
        found = []
        if self.tiling and tiling and describe(self.tiling) != describe(tiling):
            found.append(f"{describe(tiling)}, not {describe(self.tiling)}")
        if card.name != self.encoder.name:
            fields = ("width", "stage", "digest", "input_px", "mean", "std")
            pairs = {name: (getattr(card, name), getattr(self.encoder, name)) for name in fields}
            detail = "".join(
                f"; {n} {a}, not {b}" for n, (a, b) in pairs.items() if a and b and a != b
            )
            found.append(f"the encoder {card.name}, not {self.encoder.name}{detail}")
        elif card.width != self.encoder.width:
            found.append(f"{card.width} values a tile, not {self.encoder.width}")
        if card.tiles and self.encoder.tiles and card.tiles != self.encoder.tiles:
            found.append(f"tiles of {card.tiles}, not {self.encoder.tiles}")
        return found

    def check_files(self, folder: Path) -> None:
        """Refuse a model whose members' files are lost, cut short or outside its folder."""
        from safetensors import safe_open

        for member in self.members:
            try:
                (folder / member.file).resolve().relative_to(folder.resolve())
                safe_open(folder / member.file, "numpy")
            except (OSError, ValueError, SafetensorError) as error:
                raise InputError(
                    f"{folder / member.file} cannot be read ({error}). "
                    "Copy the whole model folder again, or train again."
                ) from None


@lru_cache(maxsize=4)
def cached_manifest(folder: Path, key: str) -> ModelManifest:
    """Read a model once a worker. `key` tells a retrained one from the one that was meant."""
    manifest = ModelManifest.read(folder)
    if manifest.key != key:
        raise InputError(f"{folder} has been trained anew since. Run `wsimil predict` again.")
    return manifest
