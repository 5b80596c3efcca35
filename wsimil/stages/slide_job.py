"""Bring one slide in a store up to date: its tiles first, then each encoder's features."""

import math
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import shapely

from wsimil.cluster.task import Task
from wsimil.embedding.timing import Clock
from wsimil.errors import SlideError
from wsimil.files import atomic, digest
from wsimil.settings import Annotating, Inference, Intake, Tiling, Tissue
from wsimil.slides.annotations import drawn_area
from wsimil.slides.find import Source
from wsimil.slides.resolution import Stated
from wsimil.slides.slide import Slide
from wsimil.slides.tiles import tile_reader
from wsimil.store.ledger import BusyError
from wsimil.store.records import EncoderCard, FeatureRecord, SlideRecord
from wsimil.store.store import Store

_TILES_ON_A_STORED_TILE = 4


@dataclass
class Done:
    """What a job did. `busy` means that another run holds the slide."""

    busy: bool = False
    changed: bool = False
    tiles: int = 0
    on_gpu: bool = False
    notes: list[str] = field(default_factory=list)
    clock: Clock = field(default_factory=Clock)


@dataclass(frozen=True)
class SlideJob:
    """A slide, and all that is asked for it."""

    store: Store
    source: Source
    tiling: Tiling
    tissue: Tissue
    intake: Intake
    annotating: Annotating
    regions: Path | None
    cards: tuple[EncoderCard, ...]
    inference: Inference
    wait: bool = False

    def is_done(self) -> bool:
        """Say, without opening the slide, whether there is surely nothing to do."""
        record = self.store.slide(self.source.id)
        try:
            return (
                record is not None
                and not self.store.ledger.has_failed(self.source.id)
                and (record.path, record.stat) == (str(self.source.path), self.source.stat())
                and _layout_key(self._as_asked(record)) == _layout_key(record)
                and self.store.is_intact(self.source.id)
                and not self._missing()
            )
        except SlideError:
            return False

    def run(self, task: Task) -> Done:
        """Do what is missing, under the slide's claim."""
        done = Done()
        try:
            with self.store.ledger.claim(self.source.id, task.tick if self.wait else None):
                if not self.is_done():
                    self._update(task, done)
                    self.store.ledger.note(self.source.id, None)
        except BusyError:
            done.busy = True
        return done

    def _update(self, task: Task, done: Done) -> None:
        stat = self.source.stat()
        with ExitStack() as stack:
            with done.clock.step("reading"):
                slide = stack.enter_context(Slide(stack.enter_context(self._staged(task))))
            with done.clock.step("tiling"):
                record = self._tile(slide, stat, task, done)
            if cards := self._missing():
                self._embed(slide, record, cards, task, done)

    @contextmanager
    def _staged(self, task: Task) -> Iterator[Path]:
        if not self.intake.scratch:
            yield self.source.path
            return
        # The name is fixed, so that the next run clears what a killed one left.
        scratch = Path(os.path.expandvars(self.intake.scratch))
        folder = scratch / f"wsimil-{digest(self.store.root, self.source.id)}"
        try:
            for file in self.source.files():
                copy = folder / file.relative_to(self.source.path.parent)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
                task.tick()
            yield folder / self.source.path.name
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _as_asked(self, record: SlideRecord) -> SlideRecord:
        """Apply this run's choices to a record. What is not chosen stays as the store has it."""
        table_mpp = self.source.table_mpp or record.table_mpp
        stated = Stated.model_validate(record.stated)
        slide_mpp = (self.intake.slide_mpp or record.slide_mpp) if stated.problem() else None
        regions = record.regions
        if self.regions and record.plane:
            regions = drawn_area(self.regions, record.plane, self.annotating).wkt
        return record.model_copy(
            update={
                "mpp": stated.resolve(self.source.path.name, table_mpp, slide_mpp),
                "table_mpp": table_mpp,
                "slide_mpp": slide_mpp,
                "tissue": (record.tissue or Tissue()).model_copy(update=self.tissue.given()),
                "regions": regions,
            }
        )

    def _tile(self, slide: Slide, stat: tuple[int, int], task: Task, done: Done) -> SlideRecord:
        from wsimil.tiling.layout import lay_tiles

        slide_id, old = self.source.id, self.store.slide(self.source.id)
        stated = Stated.of(slide.properties)
        facts = {
            "path": str(self.source.path),
            "stat": stat,
            "fingerprint": self.source.fingerprint(),
            "size": (slide.plane.width, slide.plane.height),
            "bounds": slide.plane.bounds,
            "stated": stated.model_dump(),
        }
        record = self._as_asked((old or SlideRecord(n_tiles=0)).model_copy(update=facts))
        if not (old and self.store.is_intact(slide_id)):
            old = None
        if old and _layout_key(old) == _layout_key(record):
            self.store.update_slide(slide_id, record)  # it may have moved
            return record

        assert record.mpp and record.tissue
        area = shapely.from_wkt(record.regions)
        layout = lay_tiles(slide, record.mpp, self.tiling, record.tissue, area, task.tick)
        with atomic(self.store.mask_path(slide_id)) as part:
            layout.preview.save(part, quality=85)
        if not len(layout.coords):
            causes = ", ".join(f"{n} {reason}" for reason, n in layout.removed.items() if n)
            raise SlideError(
                f"{slide.path.name} has no tissue to tile ({causes}). Look at "
                f"{self.store.mask_path(slide_id)}, and see --min-tissue and --keep-pen."
            )
        warnings = [*layout.warnings, *filter(None, [stated.doubt(record.mpp)])]
        if self.intake.regions and not record.regions:
            warnings.append("it has no file of regions, so all its tissue was tiled")
        laid = {"n_tiles": len(layout.coords), "tile_px_level0": layout.edge}
        record = record.model_copy(update={**laid, "removed": layout.removed, "warnings": warnings})
        done.changed = True
        same_pixels = old and (old.fingerprint, old.mpp) == (record.fingerprint, record.mpp)
        if same_pixels and self.store.coords(slide_id).tolist() == layout.coords.tolist():
            self.store.update_slide(slide_id, record)  # the same tiles keep their features
            return record
        if record.excluded:
            lost = "it was tiled anew, so run `wsimil exclude` for it again"
            record = record.model_copy(update={"excluded": [], "warnings": [*warnings, lost]})
        self.store.write_slide(slide_id, record, layout.coords)
        return record

    def _missing(self) -> list[EncoderCard]:
        def is_there(card: EncoderCard) -> bool:
            held = self.store.features(self.source.id, card.name)
            focus = self.inference.given().get("min_focus")
            fits = held is not None and focus in (None, held.min_focus)
            return fits and self.store.is_intact(self.source.id, card.name)

        return [card for card in self.cards if not is_there(card)]

    def _embed(
        self, slide: Slide, record: SlideRecord, cards: list[EncoderCard], task: Task, done: Done
    ) -> None:
        with done.clock.step("loading"):
            from wsimil.embedding.engines import load_engine
            from wsimil.embedding.stream import encode_tiles

            done.on_gpu = task.device() == "cuda"
            engines = [load_engine(c, self.inference, task.device(), task.cores) for c in cards]
        assert record.mpp and record.tile_px_level0
        coords, focus = self.store.coords(self.source.id), self.inference.min_focus
        reader = tile_reader(slide, coords, record.tile_px_level0, self.tiling.mpp / record.mpp)
        writers = [self.store.feature_writer(self.source.id, card, len(coords)) for card in cards]
        tile_um = self.tiling.tile_px * self.tiling.mpp
        dropped: dict[str, list[int]] = defaultdict(list)
        with (
            closing(reader),
            closing(encode_tiles(reader, engines, task.cores, tile_um, focus)) as stream,
        ):
            for part in stream:
                for row, reason in sorted(part.dropped.items()):
                    dropped[reason].append(row)
                self._refuse_losses(dropped, len(coords))
                with done.clock.step("writing"):
                    for writer, features in zip(writers, part.features, strict=True):
                        writer.append(features, (row - part.rows.start for row in part.dropped))
                done.clock.update(part.clock)
                task.tick(len(part.rows), part.rows.stop / len(coords))
        with done.clock.step("writing"):
            for writer, card, (engine, _, _) in zip(writers, cards, engines, strict=True):
                writer.finish(
                    FeatureRecord(
                        encoder=card,
                        precision=engine.precision,
                        engine=engine.name,
                        reader=reader.name,
                        min_focus=focus,
                        dropped=dropped,
                    )
                )
        done.changed, done.tiles, done.notes = True, len(coords), [e.note for e in engines]

    def _refuse_losses(self, dropped: dict[str, list[int]], total: int) -> None:
        name, share = self.source.path.name, self.inference.max_corrupt
        corrupt, blurred = (len(dropped.get(reason, ())) for reason in ("corrupt", "blurred"))
        allowed = max(math.floor(share * total), _TILES_ON_A_STORED_TILE) if share else 0
        if corrupt > allowed or corrupt == total:
            raise SlideError(
                f"{name}: at least {corrupt} of its {total} tiles cannot be decoded. It is damaged "
                "or half copied: copy it again, or raise --max-corrupt."
            )
        if corrupt + blurred == total:
            raise SlideError(
                f"{name} is out of focus throughout. Scan it again, or use --min-focus 0."
            )


def _layout_key(record: SlideRecord) -> object:
    """Return what decides a slide's tiles."""
    tissue = record.tissue and record.tissue.model_dump()
    return record.fingerprint, record.mpp, tissue, record.regions
