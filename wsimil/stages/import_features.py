"""`wsimil import`: another tool's features into a store."""

import logging
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wsimil import settings as groups
from wsimil.cluster.task import Failure
from wsimil.cohort.matching import Matcher
from wsimil.errors import InputError, SlideError
from wsimil.files import digest, name_problem
from wsimil.geometry import Coords
from wsimil.settings import Features, PathLike, Resolution, Settings, Tiling
from wsimil.slides.find import Slides, Source, slides_by_id, walk
from wsimil.slides.resolution import Stated
from wsimil.slides.slide import Slide
from wsimil.stages.outcome import Outcome, logged, report_failure
from wsimil.stages.status import slide_row
from wsimil.store.foreign import FeatureFile, Foreign, find_feature_files
from wsimil.store.records import EncoderCard, FeatureRecord, SlideRecord
from wsimil.store.store import Store

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 8192


class _Kind(NamedTuple):
    """What all slides of an import must share."""

    card: EncoderCard
    tiling: Tiling | None

    def __str__(self) -> str:
        tiles = f", {self.card.tiles}" if self.card.tiles else ""
        return f"{self.card.name} ({self.card.width} values{tiles})"


def import_features(
    folder: PathLike,
    *,
    out: PathLike,
    slides: Slides | None = None,
    tile_px_level0: int | None = None,
    config: PathLike | None = None,
    **settings: object,
) -> Outcome:
    """Bring CLAM, TRIDENT or STAMP files, or bare .pt or .npy bags, into the store `out`.

    Overlays also need the `slides`, and `tile_px_level0` if the files do not give a tile's edge.
    The setting `encoder` only names the features.
    """
    chosen, folder = Settings(groups.IMPORT, config, settings), Path(folder).absolute()
    names = chosen[Features].encoder
    if problem := (len(names) > 1 and "give only one") or (names and name_problem(names[0])):
        raise InputError(f"--encoder cannot name these features: {problem}.")
    if not folder.exists():
        raise InputError(f"{folder} does not exist. Give a folder of feature files.")
    if not (files := find_feature_files(walk(folder) if folder.is_dir() else [folder])):
        raise InputError(f"{folder} holds no .h5, .pt or .npy files of features. Check the path.")
    sources = slides_by_id(slides)
    kinds, failed = {}, {}
    for slide_id, file in files.items():
        try:
            with file.open() as found:
                kinds[slide_id] = _kind(found, names[0] if names else None)
        except SlideError as error:
            failed[slide_id] = str(error)
    if not kinds:
        raise InputError(f"None of the {len(files)} files will do. {next(iter(failed.values()))}")
    usual = Counter(kinds.values()).most_common(1)[0][0]
    store = Store.prepare(Path(out), usual.tiling, imported=True)
    if (held := store.encoders().get(usual.card.name, usual.card)) != usual.card:
        raise InputError(
            f"{store.root} holds {_Kind(held, None)}, and these files hold {usual}. "
            "Name them with --encoder, or choose another folder."
        )
    store.ledger.ask(files, [usual.card.name])
    matcher, given = Matcher(sources), (tile_px_level0, chosen[Resolution].slide_mpp)
    with logged(store.root, "import"):
        for slide_id, kind in kinds.items():
            try:
                if kind != usual:
                    raise SlideError(f"it holds {kind}, and the others {usual}. Import it apart.")
                matches = [sources[name] for name in matcher.candidates(slide_id)]
                source = matches[0] if len(matches) == 1 else None
                _Import(store, slide_id, files[slide_id], usual.card, source, *given).run()
            except SlideError as error:
                failed[slide_id] = str(error)
        for slide_id in files:
            cause = failed.get(slide_id)
            store.ledger.note(slide_id, cause and report_failure(slide_id, Failure(cause)))
        rows = [slide_row(store, name, [usual.card.name], failed.get(name)) for name in files]
        log.info("Imported %d of %d slides as %s.", len(files) - len(failed), len(files), usual)
        _say_what_overlays_lack([r for s in files if s not in failed and (r := store.slide(s))])
    return Outcome(store.root, rows, dict(sorted(failed.items())))


def _kind(found: Foreign, name: str | None) -> _Kind:
    width, own = found.features.shape[1], found.provenance
    if own and own.features.encoder.width == width and name in (None, own.features.encoder.name):
        kind = _Kind(own.features.encoder, own.tiling)
    else:
        name = name or re.sub(r"[^\w.-]|^\.", "_", found.encoder or "imported")
        kind = _Kind(EncoderCard(name=name, width=width, tiles=found.tiles), found.tiling)
    if problem := name_problem(kind.card.name):
        raise SlideError(f"its encoder's name will not do: {problem}. Give one with --encoder.")
    return kind


@dataclass(frozen=True)
class _Import:
    store: Store
    slide_id: str
    file: FeatureFile
    card: EncoderCard
    source: Source | None
    tile_px_level0: int | None
    slide_mpp: float | None

    def run(self) -> None:
        store, slide_id, name = self.store, self.slide_id, self.card.name
        with store.ledger.claim(slide_id, lambda: None), self.file.open() as found:
            old = store.slide(slide_id)
            record, coords = self._placed(found, self._record(found))
            others = store.encoders_of(slide_id) - {name}
            same = old is not None and (old.n_tiles, old.has_coords) == (
                record.n_tiles,
                record.has_coords,
            )
            if same and coords is not None:
                same = store.is_intact(slide_id) and np.array_equal(store.coords(slide_id), coords)
            if others and not same:
                raise SlideError(
                    f"the store has its {min(others)} features for other tiles. "
                    "Import these into another store."
                )
            if old and same:
                # What an earlier import was told of the slide and its tiles stays.
                kept = {k: v for k, v in old if k == "excluded" or getattr(record, k) is None}
                store.update_slide(slide_id, record.model_copy(update=kept))
            else:
                store.write_slide(slide_id, record, coords)
            stat = self.file.path.stat()
            version = digest(self.file.path, stat.st_size, stat.st_mtime_ns)
            held = store.features(slide_id, name)
            if not (held and held.imported_from == version and store.is_intact(slide_id, name)):
                self._copy(found, version)

    def _copy(self, found: Foreign, version: str) -> None:
        writer = self.store.feature_writer(self.slide_id, self.card, len(found.features))
        try:
            for start in range(0, len(found.features), _ROWS_AT_ONCE):
                writer.append(np.asarray(found.features[start : start + _ROWS_AT_ONCE]))
        except SlideError:
            raise SlideError(
                f"{self.file.path} has features that are not finite, or too large for float16. "
                "Extract them again, or scale them."
            ) from None
        record = found.provenance.features if found.provenance else FeatureRecord(encoder=self.card)
        told = {"encoder": self.card, "imported_from": version, "dropped": {}}
        writer.finish(record.model_copy(update=told))

    def _record(self, found: Foreign) -> SlideRecord:
        origin = {"file": str(self.file.path), "stated": found.stated}
        record = SlideRecord(n_tiles=0, size=found.size, mpp=self.slide_mpp, origin=origin)
        record = found.provenance.slide if found.provenance else record
        if not (source := self.source):
            return record
        with Slide(source.path) as slide:
            plane, stated = slide.plane, Stated.of(slide.properties)
        size, fingerprint = (plane.width, plane.height), source.fingerprint()
        if record.size not in (None, size) or record.fingerprint not in (None, fingerprint):
            raise SlideError(f"{source.path} is not the slide of these features. Check --slides.")
        own = source.table_mpp or (self.slide_mpp if stated.problem() else stated.mpp_x)
        facts = {"path": str(source.path), "fingerprint": fingerprint, "size": size}
        mpp = (found.provenance and record.mpp) or own
        return record.model_copy(update=facts | {"bounds": plane.bounds, "mpp": mpp})

    def _placed(self, found: Foreign, record: SlideRecord) -> tuple[SlideRecord, Coords | None]:
        """Bring the tiles into level-0 pixels, as far as the files and the user tell how."""
        unit = record.mpp if found.in_um else 1
        coords = edge = None
        if found.coords is not None and unit:
            coords = (found.coords / unit).round().astype(np.int64)
            edge = record.tile_px_level0 or (found.edge and round(found.edge / unit))
            if edge and self.tile_px_level0 not in (None, edge):
                raise SlideError(f"its file gives tiles of {edge} px. Leave out --tile-px-level0.")
            if record.size and (coords >= record.size).any():
                raise SlideError("its tiles lie outside its slide. Check --slides and --slide-mpp.")
        facts = {"n_tiles": len(found.features), "has_coords": coords is not None}
        edge = edge or (self.tile_px_level0 if coords is not None else None)
        return record.model_copy(update=facts | {"tile_px_level0": edge}), coords


def _say_what_overlays_lack(records: list[SlideRecord]) -> None:
    placed = [record for record in records if record.has_coords]
    lacks = {
        "coordinates in pixels (STAMP's need --slides or --slide-mpp)": len(records) - len(placed),
        "a tile size (add CLAM's patches folder, or --tile-px-level0)": sum(
            not record.tile_px_level0 for record in placed
        ),
        "their slide's file (see --slides)": sum(not record.path for record in placed),
    }
    for what, count in lacks.items():
        if count:
            log.warning("%d slides lack %s. They train and predict, without overlays.", count, what)
