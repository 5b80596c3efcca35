"""Write a bag as CLAM, TRIDENT or STAMP would. docs/formats.md describes the layouts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from wsimil.errors import SlideError
from wsimil.files import atomic, digest
from wsimil.geometry import Coords
from wsimil.settings import Tiling
from wsimil.store.bag import Bag
from wsimil.store.foreign import Provenance

_MPP_AT_1X = 10


@contextmanager
def _h5(path: Path) -> Iterator[Any]:
    with atomic(path) as part, h5py.File(part, "w") as file:
        yield file


def _features(file: Any, name: str, dtype: str, bag: Bag, tiling: Tiling | None) -> Any:
    dataset, start = file.create_dataset(name, (len(bag), bag.features.encoder.width), dtype), 0
    for rows in map(bag.read, bag.spans()):
        dataset[start : start + len(rows)] = rows
        start += len(rows)
    removed = bag.slide.removed | bag.left_out
    file.attrs["wsimil"] = Provenance(
        tiling=tiling,
        slide=bag.slide.model_copy(update={"excluded": [], "removed": removed}),
        features=bag.features.model_copy(update={"dropped": {}}),
    ).model_dump_json()
    return dataset


def _placed(bag: Bag, tool: str) -> tuple[Coords, int]:
    coords, edge = bag.coords(), bag.slide.tile_px_level0
    if coords is None or edge is None:
        raise SlideError(f"{tool} needs coordinates and a tile size. Use --format clam.")
    return coords, edge


def _mpp(bag: Bag, tool: str) -> float:
    if bag.slide.mpp is None:
        raise SlideError(f"{tool} needs its resolution. Import it with --slides or --slide-mpp.")
    return bag.slide.mpp


def _clam(out: Path, slide_id: str, bag: Bag, tiling: Tiling | None) -> Path:
    import torch

    coords, path = bag.coords(), out / "h5_files" / f"{slide_id}.h5"
    with atomic(out / "pt_files" / f"{slide_id}.pt") as part, part.open("wb") as plain:
        torch.save(torch.from_numpy(bag.read()).float(), plain)
    if coords is not None and (edge := bag.slide.tile_px_level0):
        said = {"patch_size": edge, "patch_level": 0, "downsample": (1.0, 1.0), "name": slide_id}
        if size := bag.slide.size:
            said |= {"level_dim": size, "downsampled_level_dim": size}
        with _h5(out / "patches" / path.name) as file:
            file.create_dataset("coords", data=coords).attrs.update(said)
    with _h5(path) as file:
        _features(file, "features", "float32", bag, tiling)
        if coords is not None:
            file["coords"] = coords.astype(np.int32)
    return path


def _trident(out: Path, slide_id: str, bag: Bag, tiling: Tiling | None) -> Path:
    coords, edge = _placed(bag, "TRIDENT")
    if not (stated := bag.slide.origin.get("stated")):
        scanned, px = _MPP_AT_1X / _mpp(bag, "TRIDENT"), tiling.tile_px if tiling else edge
        target = _MPP_AT_1X / tiling.mpp if tiling else scanned
        stated = {"patch_size": px, "level0_magnification": scanned, "target_magnification": target}
    said: dict[str, Any] = {name: round(value) for name, value in ({"overlap": 0} | stated).items()}
    said |= {"patch_size_level0": edge, "name": slide_id}
    if size := bag.slide.size:
        said |= {"level0_width": size[0], "level0_height": size[1]}
    job = out / "{target_magnification}x_{patch_size}px_{overlap}px_overlap".format_map(said)
    with _h5(job / "patches" / f"{slide_id}_patches.h5") as file:
        file.create_dataset("coords", data=coords).attrs.update(said)
    name = bag.features.encoder.name
    with _h5(path := job / f"features_{name}" / f"{slide_id}.h5") as file:
        _features(file, "features", "float32", bag, tiling).attrs.update(
            name=slide_id, encoder=name
        )
        file.create_dataset("coords", data=coords).attrs.update(said)
    return path


def _stamp(out: Path, slide_id: str, bag: Bag, tiling: Tiling | None) -> Path:
    (coords, edge), mpp, name = _placed(bag, "STAMP"), _mpp(bag, "STAMP"), bag.features.encoder.name
    with _h5(path := out / f"{name}-{digest(name)[:8]}" / f"{slide_id}.h5") as file:
        _features(file, "feats", "float16", bag, tiling)
        file["coords"] = (coords * mpp).astype(np.float32)
        # No stamp_version: STAMP refuses one that is newer than its own.
        file.attrs.update(extractor=name, unit="um", feat_type="tile")
        file.attrs["tile_size_um"] = tiling.tile_px * tiling.mpp if tiling else edge * mpp
        if tiling:
            file.attrs["tile_size_px"] = tiling.tile_px
    return path


LAYOUTS: dict[str, Callable[[Path, str, Bag, Tiling | None], Path]] = {
    "clam": _clam,
    "trident": _trident,
    "stamp": _stamp,
}
"""Each writes one slide under a folder, and returns its file of features."""
