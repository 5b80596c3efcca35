"""Bring one slide in a store up to date: its tiles first, then each encoder's features."""

import math
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from wsimil.cluster.task import Task
from wsimil.embedding.timing import Clock
from wsimil.errors import SlideError
from wsimil.geometry import coarsest_level
from wsimil.recipe import PIXEL_RULES, EncoderSpec
from wsimil.settings import Inference
from wsimil.slides.formats import open_slide
from wsimil.slides.reader import SlideReader
from wsimil.slides.staging import staged
from wsimil.slides.tiles import tile_reader
from wsimil.store.bag import pixel_rules
from wsimil.store.records import FeatureRecord, SlideRecord
from wsimil.store.work_log import BusyError
from wsimil.tiling.stored import SlideRequest

_TILES_ON_A_STORED_TILE = 4


@dataclass(kw_only=True)
class SlideReport:
    """What a job did. `busy` means that another run has the slide."""

    busy: bool = False
    changed: bool = False
    tiles: int = 0
    on_gpu: bool = False
    notes: list[str] = field(default_factory=list)
    clock: Clock = field(default_factory=Clock)


@dataclass(frozen=True, kw_only=True)
class SlideJob:
    """A slide, and the encoders whose features it should have."""

    request: SlideRequest
    encoders: tuple[EncoderSpec, ...]
    inference: Inference
    wait: bool = False
    """Whether to wait for another run that has the slide."""

    def is_done(self) -> bool:
        """Say, without opening the slide, whether there is surely nothing to do."""
        request = self.request
        try:
            record = request.current_record()
        except SlideError:
            return False
        failed = request.store.work_log.has_failed(request.source.id)
        return record is not None and not failed and not self._missing(record)

    def run(self, task: Task) -> SlideReport:
        """Lock the slide, and do what is missing."""
        report, work_log = SlideReport(), self.request.store.work_log
        try:
            with work_log.claim(self.request.source.id, task.tick if self.wait else None):
                if not self.is_done():
                    self._update(task, report)
                    work_log.record_outcome(self.request.source.id, None)
        except BusyError:
            report.busy = True
        return report

    def _update(self, task: Task, report: SlideReport) -> None:
        request, store, source = self.request, self.request.store, self.request.source
        stat = source.stat()
        # Read before tiling, which may discard the features that record it.
        stored = (store.features(source.id, name) for name in sorted(store.encoders_of(source.id)))
        focus = request.filters(None, next(stored, None)).focus
        with ExitStack() as stack:
            with report.clock.step("reading"):
                copy = staged(source, request.options.scratch, owner=store.root, tick=task.tick)
                slide = stack.enter_context(open_slide(stack.enter_context(copy)))
            with report.clock.step("tiling"):
                record, report.changed = request.tile(slide, stat, task.tick)
            if request.update:
                self._keep_exact_features(slide, record)
            if missing := self._missing(record):
                self._embed(slide, record, missing, min_focus=focus, task=task, report=report)

    def _missing(self, record: SlideRecord) -> list[EncoderSpec]:
        request, store, slide_id = self.request, self.request.store, self.request.source.id

        def is_current(name: str) -> bool:
            if (features := store.features(slide_id, name)) is None:
                return False
            if request.update and pixel_rules(record, features, request.tiling) < PIXEL_RULES:
                return False
            same_focus = request.given.min_focus in (None, features.min_focus)
            return same_focus and store.is_intact(slide_id, name)

        return [encoder for encoder in self.encoders if not is_current(encoder.name)]

    def _keep_exact_features(self, slide: SlideReader, record: SlideRecord) -> None:
        """Mark features of tile reading 1 as version 2 if none of their tiles was interpolated."""
        assert record.mpp
        store, slide_id, tiling = self.request.store, self.request.source.id, self.request.tiling
        level = coarsest_level(slide.downsamples, tiling.mpp / record.mpp)
        if (store.coords(slide_id) % slide.downsamples[level]).any():
            return
        for encoder in self.encoders:
            features = store.features(slide_id, encoder.name)
            if features and not features.pixel_rules and store.is_intact(slide_id, encoder.name):
                store.update_features(slide_id, features.model_copy(update={"pixel_rules": 2}))

    def _embed(
        self,
        slide: SlideReader,
        record: SlideRecord,
        encoders: list[EncoderSpec],
        *,
        min_focus: float,
        task: Task,
        report: SlideReport,
    ) -> None:
        with report.clock.step("loading"):
            from wsimil.embedding.engines import load_engine
            from wsimil.embedding.stream import encode_tiles

            report.on_gpu = task.device() == "cuda"
            engines = [load_engine(e, self.inference, task.device(), task.cores) for e in encoders]
        assert record.mpp and record.tile_px_level0
        store, slide_id, tiling = self.request.store, self.request.source.id, self.request.tiling
        coords = store.coords(slide_id)
        reader = tile_reader(slide, coords, record.tile_px_level0, tiling.mpp / record.mpp)
        writers = [store.feature_writer(slide_id, encoder, len(coords)) for encoder in encoders]
        stream = encode_tiles(
            reader,
            engines,
            cores=task.cores,
            tile_um=tiling.tile_px * tiling.mpp,
            min_focus=min_focus,
        )
        dropped: dict[str, list[int]] = defaultdict(list)
        with closing(reader), closing(stream):
            for part in stream:
                for row, reason in sorted(part.dropped.items()):
                    dropped[reason].append(row)
                self._check_dropped(dropped, len(coords))
                with report.clock.step("writing"):
                    for writer, features in zip(writers, part.features, strict=True):
                        writer.append(features, (row - part.rows.start for row in part.dropped))
                report.clock.update(part.clock)
                task.tick(len(part.rows), part.rows.stop / len(coords))
        with report.clock.step("writing"):
            for writer, encoder, loaded in zip(writers, encoders, engines, strict=True):
                writer.finish(
                    FeatureRecord(
                        encoder=encoder,
                        precision=loaded.engine.precision,
                        engine=loaded.engine.name,
                        reader=reader.name,
                        pixel_rules=PIXEL_RULES,
                        min_focus=min_focus,
                        dropped=dropped,
                    )
                )
        report.changed, report.tiles = True, len(coords)
        report.notes = [loaded.note for loaded in engines]

    def _check_dropped(self, dropped: dict[str, list[int]], total: int) -> None:
        """Fail the slide if too many of its tiles are corrupt, or none is left."""
        name, share = self.request.source.path.name, self.inference.max_corrupt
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
