"""Which encoder and tiling an import's files have. They must all have the same."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from wsimil.base.errors import InputError, SlideError
from wsimil.cluster.progress import tracked
from wsimil.exchange.attributes import STAMP_1_DEFAULT_UM
from wsimil.exchange.find import FeatureFile
from wsimil.exchange.reading import open_features
from wsimil.files.writing import name_problem
from wsimil.settings import Tiling
from wsimil.specs.recipe import EncoderSpec, describe_tiling
from wsimil.store.store import Store


@dataclass(frozen=True, kw_only=True)
class FeatureKind:
    """What all slides of an import must share."""

    encoder: EncoderSpec
    tiling: Tiling | None = None
    is_stamp_1: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        size = describe_tiling(self.tiling) if self.tiling else self.encoder.tiles
        tiles = f", {size}" if size else ""
        return f"{self.encoder.name} ({self.encoder.width} values{tiles})"


def encoder_name(names: tuple[str, ...]) -> str | None:
    """Return the name that --encoder gives the features, if it gives one."""
    if problem := (len(names) > 1 and "give only one") or (names and name_problem(names[0])):
        raise InputError(f"--encoder cannot name these features: {problem}.")
    return names[0] if names else None


def choose_kind(
    files: Mapping[str, FeatureFile], name: str | None
) -> tuple[FeatureKind, dict[str, str]]:
    """Return the kind that most files have, and why each other file cannot be imported."""
    kinds, failed = {}, {}
    for slide_id, file in tracked("check files", files.items(), len(files)):
        try:
            kinds[slide_id] = _read_kind(file, name)
        except SlideError as error:
            failed[slide_id] = str(error)
    if not kinds:
        first = next(iter(failed.values()))
        raise InputError(f"None of the {len(files)} files can be imported. {first}")
    usual = Counter(kinds.values()).most_common(1)[0][0]
    for slide_id, kind in kinds.items():
        if kind != usual:
            failed[slide_id] = (
                f"{files[slide_id].path} holds {kind}, and the other files hold {usual}. "
                "Import it into another store."
            )
    return usual, failed


def _read_kind(file: FeatureFile, name: str | None) -> FeatureKind:
    """Check a slide's files, and return the kind of their features. `name` renames the encoder."""
    with open_features(file) as found:
        width, exported, geometry = found.rows.width, found.provenance, found.geometry
    encoder = exported.features.encoder if exported else None
    if encoder is None or encoder.width != width or name not in (None, encoder.name):
        name = name or re.sub(r"[^\w.-]|^\.", "_", found.encoder or "imported")
        encoder = EncoderSpec(name=name, width=width, tiles=geometry.description)
    if problem := name_problem(encoder.name):
        raise SlideError(
            f"The encoder's name in {file.path} cannot be used: {problem}. Give one with --encoder."
        )
    return FeatureKind(
        encoder=encoder,
        tiling=exported.tiling if exported else geometry.tiling,
        is_stamp_1=geometry.unit == "stamp 1",
    )


def prepare_store(out: Path, kind: FeatureKind) -> tuple[Store, EncoderSpec]:
    """Open or create a store for features of this kind. Also returns the encoder to record."""
    store = Store.prepare(out, kind.tiling, imported=True)
    held = store.encoders().get(kind.encoder.name, kind.encoder)
    # Older stores have STAMP 1's default size in the encoder's record, and must take more slides.
    older = kind.encoder.model_copy(update={"tiles": f"{STAMP_1_DEFAULT_UM} µm"})
    if held != kind.encoder and not (kind.is_stamp_1 and held == older):
        raise InputError(
            f"{store.root} holds {FeatureKind(encoder=held)}, and these files hold "
            f"{FeatureKind(encoder=kind.encoder)}. "
            "Name them with --encoder, or choose another folder."
        )
    return store, held
