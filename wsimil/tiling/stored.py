"""Bring one slide's tile positions in a store up to date."""

from dataclasses import dataclass
from pathlib import Path

import shapely

from wsimil.base.errors import SlideError
from wsimil.outputs.keys import layout_key
from wsimil.settings import Annotating, SlideOptions, Tiling
from wsimil.slides.access import SlideAccess, Tick
from wsimil.slides.annotations import drawn_area
from wsimil.slides.find import Source
from wsimil.slides.resolution import StatedResolution
from wsimil.slides.source import is_same_content
from wsimil.specs.recipe import READING_RULES, TISSUE_RULES, TileFilters
from wsimil.store.bag import stored_filters
from wsimil.store.records import FeatureRecord, SlideRecord
from wsimil.store.store import Store
from wsimil.tiling.losses import Cause, Loss, slide_losses
from wsimil.tiling.on_slide import TileLaying, header_fields, reading_rules


@dataclass(frozen=True, kw_only=True)
class SlideRequest:
    """A slide, and how this run wants it tiled."""

    store: Store
    source: Source
    tiling: Tiling
    given: TileFilters
    """The filters that this run sets. They replace the stored ones."""
    options: SlideOptions
    annotating: Annotating
    regions: Path | None
    whole: bool
    """Whether to forget the regions that a stored slide was limited to."""
    update: bool
    may_discard: frozenset[Cause]

    def filters(self, slide: SlideRecord | None, features: FeatureRecord | None) -> TileFilters:
        """Return the filters to use. What this run does not set stays as it is stored."""
        return self.given.with_defaults(stored_filters(slide, features))

    def current_record(self) -> SlideRecord | None:
        """Return the slide's record if it is known to be up to date. The slide is not opened."""
        record = self.store.slide(self.source.id)
        is_current = (
            record is not None
            and (record.path, record.stat) == (self.source.location, self.source.stat())
            and self._as_requested(record).model_dump() == record.model_dump()
            and self.store.is_intact(self.source.id)
        )
        return record if is_current else None

    def losses(self) -> list[Loss]:
        """Say why tiling would discard features or exclusions. The slide is not opened."""
        if not (old := self._record_of_value()):
            return []
        fingerprint, stat = old.fingerprint, self.source.stat()
        is_resized = old.stat and old.stat[0] != stat[0] and not self.source.is_list
        if is_resized and old.path != self.source.location:
            fingerprint = None
        elif old.stat != stat and not self.source.is_remote:
            fingerprint = self._fingerprint(old)
        new = old.model_copy(update={"path": self.source.location, "fingerprint": fingerprint})
        return list(slide_losses(old, self._as_requested(new), update=self.update))

    def _fingerprint(self, old: SlideRecord | None) -> str:
        """Return the file's fingerprint. One of an earlier kind stays until an update."""
        found, stored = self.source.fingerprint(), old.fingerprint if old else None
        return stored if stored and is_same_content(stored, found) and not self.update else found

    def _record_of_value(self) -> SlideRecord | None:
        """Return the stored record, if the slide has more than tiles, which are quickly laid."""
        record = self.store.slide(self.source.id)
        return (
            record
            if record and (record.excluded or self.store.encoders_of(self.source.id))
            else None
        )

    def _refuse_losses(self, record: SlideRecord) -> None:
        """Check again under the slide's lock, and with its file at hand."""
        old = self._record_of_value()
        for loss in slide_losses(old, record, update=self.update) if old else ():
            if loss.cause not in self.may_discard:
                raise SlideError(
                    f"its features in {self.store.root} would be discarded: {loss.words}. "
                    "Choose another store, or give --replace."
                )

    def tile(
        self, slide: SlideAccess, stat: tuple[int, int], tick: Tick
    ) -> tuple[SlideRecord, bool]:
        """Tile the slide unless its stored tiles still hold. Returns its record, and True if tiled.

        `stat` is from before the slide was opened, so that a change since then is noticed later.
        """
        slide_id, old = self.source.id, self.store.slide(self.source.id)
        facts = {
            "path": self.source.location,
            "stat": stat,
            "fingerprint": self._fingerprint(old),
            **slide.call(header_fields, tick),
        }
        record = self._as_requested((old or SlideRecord(n_tiles=0)).model_copy(update=facts))
        self._refuse_losses(record)
        is_same = old and (layout_key(old), old.reading_rules) == (
            layout_key(record),
            record.reading_rules,
        )
        if old and is_same and self.store.is_intact(slide_id):
            if old.size != record.size and record.reading_rules < READING_RULES:
                raise SlideError(
                    "an earlier release misread its scenes, so its stored tiles are wrong. "
                    "Run `wsimil embed --update`."
                )
            self.store.update_slide(slide_id, record)  # it may have moved
            return record, False
        return self._lay_tiles(slide, record, old, tick), True

    def _as_requested(self, record: SlideRecord) -> SlideRecord:
        """Apply this run's settings to a record."""
        table_mpp = self.source.table_mpp or record.table_mpp
        stated = StatedResolution.model_validate(record.stated)
        slide_mpp = (self.options.slide_mpp or record.slide_mpp) if stated.problem() else None
        filters = self.filters(record, None)
        changes: dict[str, object] = {
            "mpp": stated.resolve(self.source.path.name, table_mpp, slide_mpp),
            "table_mpp": table_mpp,
            "slide_mpp": slide_mpp,
            "tissue": filters.tissue,
            "tissue_rules": filters.tissue_rules or TISSUE_RULES,
        }
        if self.update:
            changes["reading_rules"] = READING_RULES
        if self.regions and record.plane:
            area = drawn_area(self.regions, record.plane, self.annotating)
            if not (record.regions and shapely.from_wkt(record.regions).equals(area)):
                changes["regions"] = area.wkt
            changes["region_classes"] = self.annotating.region_classes
        elif self.whole:
            changes |= {"regions": None, "region_classes": None}
        return record.model_copy(update=changes)

    def _lay_tiles(
        self,
        slide: SlideAccess,
        record: SlideRecord,
        old: SlideRecord | None,
        tick: Tick,
    ) -> SlideRecord:
        assert record.mpp and record.tissue
        slide_id = self.source.id
        laying = TileLaying(
            mpp=record.mpp,
            tiling=self.tiling,
            tissue=record.tissue,
            rules_version=record.tissue_rules,
            regions=record.regions,
            preview=self.store.mask_path(slide_id),
        )
        layout = slide.call(laying, tick)
        if not len(layout.coords):
            causes = ", ".join(f"{n} {reason}" for reason, n in layout.removed.items() if n)
            raise SlideError(
                f"{self.source.path.name} has no tissue to tile ({causes}). Look at "
                f"{self.store.mask_path(slide_id)}, and see --min-tissue and --keep-pen."
            )
        warnings = list(layout.warnings)
        if mismatch := StatedResolution.model_validate(record.stated).objective_warning(record.mpp):
            warnings.append(mismatch)
        if self.options.regions and not record.regions:
            warnings.append("it has no file of regions, so all its tissue was tiled")
        changes = {
            "n_tiles": len(layout.coords),
            "tile_px_level0": layout.edge,
            "removed": layout.removed,
            "warnings": warnings,
        }
        record = record.model_copy(update=changes)
        same_pixels = old and (old.fingerprint, old.mpp) == (record.fingerprint, record.mpp)
        if old and old.reading_rules < slide.call(reading_rules, tick) <= record.reading_rules:
            same_pixels = False
        if old and not self.store.is_intact(slide_id):
            if (layout_key(old), old.n_tiles) == (layout_key(record), record.n_tiles):
                self.store.repair_coords(slide_id, layout.coords)
            else:
                same_pixels = False
        if same_pixels and self.store.coords(slide_id).tolist() == layout.coords.tolist():
            self.store.update_slide(slide_id, record)  # the same tiles keep their features
            return record
        record = record.model_copy(update={"reading_rules": READING_RULES})
        if record.excluded:
            lost = "tiling it again cleared its exclusions; run `wsimil exclude` again"
            record = record.model_copy(update={"excluded": [], "warnings": [*warnings, lost]})
        self.store.write_slide(slide_id, record, layout.coords)
        return record
