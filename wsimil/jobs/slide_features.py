"""Encode one slide's tiles, and write the features to its store."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from wsimil.base.errors import SlideError
from wsimil.cluster.task import Task
from wsimil.embedding.engines import Loaded
from wsimil.embedding.stream import FeatureStream, SlideTiles
from wsimil.embedding.timing import Clock
from wsimil.slides.reader_pool import reader_pool
from wsimil.specs.recipe import PIXEL_RULES, EncoderSpec
from wsimil.store.records import FeatureRecord
from wsimil.store.store import Store

_TILES_ON_A_STORED_TILE = 4


@dataclass(frozen=True, kw_only=True)
class SlideFeatures:
    """The features that a slide lacks."""

    store: Store
    slide_id: str
    tiles: SlideTiles
    encoders: Sequence[EncoderSpec]
    engines: Sequence[Loaded]
    """One for each encoder."""
    max_corrupt: float

    def write(self, task: Task, clock: Clock) -> None:
        """Write them. If an engine raises its precision, start again: a bag has only one."""
        while not self._write_in_one_precision(task, clock):
            pass

    def _precisions(self) -> list[str]:
        return [loaded.engine.precision for loaded in self.engines]

    def _write_in_one_precision(self, task: Task, clock: Clock) -> bool:
        precisions, total, encoded = self._precisions(), len(self.tiles.coords), 0

        def progress(tiles: int) -> None:
            nonlocal encoded
            encoded += tiles
            task.tick(tiles, encoded / total)

        with clock.step("writing"):
            writers = [self.store.feature_writer(self.slide_id, e, total) for e in self.encoders]
        dropped: dict[str, list[int]] = defaultdict(list)
        stream = FeatureStream(self.tiles, self.engines, reader_pool(task.cores))
        with closing(stream.parts(clock, progress)) as parts:
            for part, reasons in parts:
                if self._precisions() != precisions:
                    return False
                for row, reason in reasons.items():
                    dropped[reason].append(row)
                self._check_dropped(dropped, total)
                with clock.step("writing"):
                    for writer, features in zip(writers, part.features, strict=True):
                        writer.append(features, (row - part.rows.start for row in reasons))
        colours = self.tiles.colours
        with clock.step("writing"):
            for index, writer in enumerate(writers):
                record = FeatureRecord(
                    encoder=self.encoders[index],
                    precision=precisions[index],
                    engine=self.engines[index].engine.name,
                    reader=self.tiles.plan.reader,
                    pixel_rules=PIXEL_RULES,
                    min_focus=self.tiles.min_focus,
                    colour=colours.settings,
                    density=stream.sample.mean_density(colours.table),
                    warnings=list(colours.warnings),
                    dropped=dropped,
                )
                writer.finish(record)
        return True

    def _check_dropped(self, dropped: dict[str, list[int]], total: int) -> None:
        """Fail the slide if too many of its tiles are corrupt, or none is left."""
        name, share = self.tiles.file.path.name, self.max_corrupt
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
