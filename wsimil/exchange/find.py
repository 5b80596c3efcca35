"""Find each slide's feature file in another tool's output folder."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from wsimil.base.errors import InputError, counted, some
from wsimil.files.writing import name_problem
from wsimil.slides import source
from wsimil.slides.find import walk
from wsimil.slides.formats import SUFFIXES

log = logging.getLogger(__name__)

_PREFERENCE = {".h5": 0, ".hdf5": 0, ".pt": 1, ".npy": 2}
"""Of one slide's files, the one that can hold coordinates is taken."""
_NAMELESS = {"features", "feature", "feats", "embeddings", "embedding", "tile_features", "bag"}


@dataclass(frozen=True, kw_only=True)
class FeatureFile:
    """A file of features, and the file of coordinates that CLAM keeps apart from it."""

    path: Path
    patches: Path | None


def find_feature_files(folder: Path) -> dict[str, FeatureFile]:
    """Return each slide's best file in or at `folder`. Two of one kind for a slide are refused."""
    if not folder.exists():
        raise InputError(f"{folder} does not exist. Give a folder of feature files.")
    tile_level, slide_level, patches = [], [], {}
    for file in walk(folder) if folder.is_dir() else [folder]:
        if file.suffix.lower() not in _PREFERENCE or file.stem.endswith("_blockmap"):
            continue
        if file.parent.name == "patches" or file.stem.endswith("_patches"):
            patches[file.stem.removesuffix("_patches")] = file
        elif file.parent.name.startswith("slide_features"):
            slide_level.append(file)
        else:
            tile_level.append(file)
    if tile_level and slide_level:
        skipped = sorted({str(file.parent) for file in slide_level})
        log.warning("%s Import each by itself.", counted("Skipped slide-level features", skipped))
    by_slide = _by_slide(tile_level or slide_level, folder)
    if not by_slide:
        raise InputError(f"{folder} holds no .h5, .pt or .npy files of features. Check the path.")
    found = {}
    for slide_id, files in sorted(by_slide.items()):
        path = _best(slide_id, files)
        beside = path.parent.parent / "patches" / f"{slide_id}.h5"
        found[slide_id] = FeatureFile(
            path=path, patches=beside if beside.exists() else patches.get(slide_id)
        )
    return found


def _by_slide(files: list[Path], root: Path) -> dict[str, list[Path]]:
    """Name each file's slide. That of `B-17.svs/features.npy` is B-17."""
    own_folders = {file.parent for file in files if file.stem.lower() in _NAMELESS}
    if len({file.stem for file in files if file.parent == root}) > 1:
        own_folders.discard(root)
    by_slide, skipped = defaultdict(list), []
    for file in files:
        if file.parent not in own_folders:
            by_slide[file.stem].append(file)
        elif file.stem.lower() in _NAMELESS:
            name = file.parent.name
            by_slide[source.slide_id(name) if name.lower().endswith(SUFFIXES) else name].append(
                file
            )
        else:
            skipped.append(file.relative_to(root))
    if skipped:
        log.warning("%s", counted("Skipped other files in slides' folders of features", skipped))
    return by_slide


def _best(slide_id: str, files: list[Path]) -> Path:
    if problem := name_problem(slide_id):
        raise InputError(f"{str(files[0])!r} cannot give a slide's id: {problem}. Rename it.")
    rank = min(_PREFERENCE[file.suffix.lower()] for file in files)
    best = [file for file in files if _PREFERENCE[file.suffix.lower()] == rank]
    if len(best) > 1:
        raise InputError(
            f"{some(best)} all hold the slide {slide_id}. "
            "Import the folder of one encoder at a time, or rename a file."
        )
    return best[0]
