"""`wsimil import`: another tool's features into a store."""

import logging
from functools import partial
from pathlib import Path
from typing import Unpack

from wsimil import settings as groups
from wsimil.base.errors import InputError, SlideError
from wsimil.cluster.progress import tracked
from wsimil.exchange.copying import import_slide
from wsimil.exchange.find import find_feature_files
from wsimil.exchange.kinds import choose_kind, encoder_name, prepare_store
from wsimil.exchange.notices import import_warnings
from wsimil.exchange.placing import SlideHints, match_slides
from wsimil.messages.logs import logged, report_failure
from wsimil.messages.outcome import Outcome
from wsimil.settings import (
    Declaring,
    Features,
    PathLike,
    Replacing,
    Resolution,
    Settings,
    lists_settings,
)
from wsimil.settings.keywords import ImportKeywords
from wsimil.slides.find import Slides
from wsimil.store.status import slide_row
from wsimil.study.declaration import check_declaration

log = logging.getLogger(__name__)


@lists_settings(groups.IMPORT)
def import_features(
    folder: PathLike,
    *,
    out: PathLike,
    slides: Slides | None = None,
    tile_px_level0: int | None = None,
    config: PathLike | None = None,
    **settings: Unpack[ImportKeywords],
) -> Outcome:
    """Bring CLAM, TRIDENT or STAMP files, or bare .pt or .npy bags, into the store `out`.

    Overlays also need the `slides`, and `tile_px_level0` if the files do not give a tile's edge.
    The setting `encoder` only names the features. `made_with` declares their encoder, which is
    checked on the `slides`, so that a model of these features can take slides.
    """
    chosen = Settings(groups.IMPORT, config, settings)
    if tile_px_level0 is not None and tile_px_level0 < 1:
        raise InputError(f"--tile-px-level0 must be at least 1, not {tile_px_level0}.")
    name = encoder_name(chosen[Features].encoder)
    files = find_feature_files(Path(folder).absolute())
    sources = match_slides(files, slides)
    hint = partial(
        SlideHints, tile_px_level0=tile_px_level0, slide_mpp=chosen[Resolution].slide_mpp
    )
    hints = {slide_id: hint(source=sources.get(slide_id)) for slide_id in files}
    kind, failed = choose_kind(files, name)
    if chosen[Declaring].made_with:
        usable = [(files[s], hints[s]) for s in sources if s not in failed]
        kind = check_declaration(kind, usable, chosen, Path(out))
    store, encoder = prepare_store(Path(out), kind)
    store.work_log.record_request(files, [encoder.name])
    copy = partial(import_slide, store, encoder=encoder, replace=chosen[Replacing].replace)
    with logged(store.root, "import"):
        for slide_id, file in tracked("import", files.items(), len(files)):
            try:
                if slide_id not in failed:
                    copy(slide_id, file=file, hints=hints[slide_id])
            except SlideError as error:
                failed[slide_id] = str(error)
            if cause := failed.get(slide_id):
                report_failure(slide_id, cause)
            # A file that is refused does not make the stored bag of its name a failure.
            if not (cause and store.features(slide_id, encoder.name)):
                store.work_log.record_outcome(slide_id, cause)
        imported = [slide_id for slide_id in files if slide_id not in failed]
        log.info("Imported %d of %d slides as %s.", len(imported), len(files), kind)
        for warning in import_warnings(store, imported, encoder):
            log.warning("%s", warning)
    rows = [slide_row(store, slide_id, [encoder.name], failed.get(slide_id)) for slide_id in files]
    return Outcome(store.root, rows, dict(sorted(failed.items())))
