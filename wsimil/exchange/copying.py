"""Copy one slide's tiles and features into a store. What is there already is not copied again."""

import numpy as np

from wsimil.errors import SlideError
from wsimil.exchange.find import FeatureFile
from wsimil.exchange.placing import SlideHints, place_tiles
from wsimil.exchange.reading import SlideFeatures, open_features
from wsimil.files import digest
from wsimil.geometry import Coords
from wsimil.recipe import EncoderSpec
from wsimil.store.records import FeatureRecord, SlideRecord
from wsimil.store.store import Store


def import_slide(
    store: Store, slide_id: str, *, file: FeatureFile, encoder: EncoderSpec, hints: SlideHints
) -> None:
    """Bring the store up to date with one slide's files."""
    with store.work_log.claim(slide_id, lambda: None), open_features(file) as found:
        earlier = store.slide(slide_id)
        record, coords = place_tiles(found, hints, earlier)
        if earlier and _has_same_tiles(store, slide_id, record, coords):
            # Exclusions stay, and so does whatever only an earlier import was told.
            kept = {k: v for k, v in earlier if k == "excluded" or getattr(record, k) is None}
            store.update_slide(slide_id, record.model_copy(update=kept))
        elif others := store.encoders_of(slide_id) - {encoder.name}:
            raise SlideError(
                f"The store has {min(others)} features of other tiles than those of {file.path}. "
                "Import it into another store."
            )
        else:
            store.write_slide(slide_id, record, coords)
        _copy_features(store, slide_id, found, encoder)


def _has_same_tiles(
    store: Store, slide_id: str, record: SlideRecord, coords: Coords | None
) -> bool:
    held = store.slide(slide_id)
    if not held or (held.n_tiles, held.has_coords) != (record.n_tiles, record.has_coords):
        return False
    if coords is None:
        return True
    return store.is_intact(slide_id) and np.array_equal(store.coords(slide_id), coords)


def _copy_features(store: Store, slide_id: str, found: SlideFeatures, encoder: EncoderSpec) -> None:
    stat = found.path.stat()
    version = digest(found.path, stat.st_size, stat.st_mtime_ns)
    held = store.features(slide_id, encoder.name)
    if held and held.imported_from == version and store.is_intact(slide_id, encoder.name):
        return
    writer = store.feature_writer(slide_id, encoder, found.rows.count)
    for block in found.rows.blocks():
        try:
            writer.append(block)
        except SlideError:
            raise SlideError(
                f"{found.path} has features that are not finite, or too large for float16. "
                "Extract them again, or scale them."
            ) from None
    record = found.provenance.features if found.provenance else FeatureRecord(encoder=encoder)
    writer.finish(
        record.model_copy(update={"encoder": encoder, "imported_from": version, "dropped": {}})
    )
