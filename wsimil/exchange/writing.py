"""Write a bag as CLAM, TRIDENT or STAMP would. docs/moving.md describes the layouts."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wsimil.base.errors import InputError, SlideError, some, suggestion
from wsimil.exchange.output import SlideFiles
from wsimil.exchange.provenance import Provenance
from wsimil.files.records import digest
from wsimil.settings import Tiling
from wsimil.store.bag import Bag

_MPP_AT_1X = 10


@dataclass(frozen=True, kw_only=True)
class ExportedSlide:
    """One slide to write."""

    slide_id: str
    bag: Bag
    tiling: Tiling | None


@dataclass(frozen=True)
class Layout:
    """A tool's files for one slide."""

    paths: Callable[[ExportedSlide], list[Path]]
    """From the output folder. The file of features is first."""
    write: Callable[[SlideFiles, list[Path], ExportedSlide], None]


def find_layout(name: str) -> Layout:
    """Return the layout that --format names."""
    layouts = {
        "clam": Layout(_clam_paths, _clam),
        "trident": Layout(_trident_paths, _trident),
        "stamp": Layout(_stamp_paths, _stamp),
    }
    if name.lower() not in layouts:
        raise InputError(f"--format must be one of {some(layouts)}.{suggestion(name, layouts)}")
    return layouts[name.lower()]


def export_slide(slide: ExportedSlide, layout: Layout, out: Path) -> None:
    """Write all of a slide's files under `out`, or none."""
    try:
        with SlideFiles() as files:
            layout.write(files, [out / path for path in layout.paths(slide)], slide)
    except OSError as error:
        raise SlideError(
            f"Its files cannot be written to {out}: {error.strerror or error}. "
            "Free some space there, or choose another folder."
        ) from None


def _write_features(file: Any, name: str, dtype: str, slide: ExportedSlide) -> Any:
    bag = slide.bag
    dataset, start = file.create_dataset(name, (len(bag), bag.features.encoder.width), dtype), 0
    for rows in map(bag.read, bag.spans()):
        dataset[start : start + len(rows)] = rows
        start += len(rows)
    removed = bag.slide.removed | bag.left_out
    file.attrs["wsimil"] = Provenance(
        tiling=slide.tiling,
        slide=bag.slide.model_copy(update={"excluded": [], "removed": removed}),
        features=bag.features.model_copy(update={"dropped": {}}),
    ).model_dump_json()
    return dataset


def _edge(bag: Bag, tool: str) -> int:
    if not (bag.slide.has_coords and bag.slide.tile_px_level0):
        raise SlideError(f"{tool} needs coordinates and a tile size. Use --format clam.")
    return bag.slide.tile_px_level0


def _mpp(bag: Bag, tool: str) -> float:
    if bag.slide.mpp is None:
        raise SlideError(f"{tool} needs its resolution. Import it with --slides or --slide-mpp.")
    return bag.slide.mpp


def _clam_paths(slide: ExportedSlide) -> list[Path]:
    name = slide.slide_id
    return [Path(f"h5_files/{name}.h5"), Path(f"pt_files/{name}.pt"), Path(f"patches/{name}.h5")]


def _clam(files: SlideFiles, paths: list[Path], slide: ExportedSlide) -> None:
    import torch

    bag, name = slide.bag, slide.slide_id
    coords, (features, tensor, patches) = bag.coords(), paths
    with files.binary(tensor) as binary:
        torch.save(torch.from_numpy(bag.read()).float(), binary)
    if coords is not None and (edge := bag.slide.tile_px_level0):
        attributes = {"patch_size": edge, "patch_level": 0, "downsample": (1.0, 1.0), "name": name}
        if size := bag.slide.size:
            attributes |= {"level_dim": size, "downsampled_level_dim": size}
        with files.h5(patches) as file:
            file.create_dataset("coords", data=coords).attrs.update(attributes)
    with files.h5(features) as file:
        _write_features(file, "features", "float32", slide)
        if coords is not None:
            file["coords"] = coords.astype(np.int32)


def _trident_geometry(slide: ExportedSlide) -> dict[str, Any]:
    """Return attributes in which patch_size × level0 ÷ target magnification is the tiles' edge."""
    edge, stated = _edge(slide.bag, "TRIDENT"), slide.bag.slide.origin.get("stated") or {}
    if stated:
        px, target = stated["patch_size"], stated["target_magnification"]
    elif slide.tiling:
        px, target = slide.tiling.tile_px, float(f"{_MPP_AT_1X / slide.tiling.mpp:.4g}")
    else:  # two digits, so that scans at 0.499 and 0.504 µm share the folder of 20×
        px, target = edge, float(f"{_MPP_AT_1X / _mpp(slide.bag, 'TRIDENT'):.2g}")
    values = {
        "patch_size": px,
        "patch_size_level0": edge,
        "level0_magnification": edge * target / px,
        "target_magnification": target,
        "overlap": stated.get("overlap", 0),
    }
    return {name: int(value) if value == int(value) else value for name, value in values.items()}


def _trident_paths(slide: ExportedSlide) -> list[Path]:
    name, encoder = slide.slide_id, slide.bag.features.encoder.name
    pattern = "{target_magnification}x_{patch_size}px_{overlap}px_overlap"
    job = Path(pattern.format_map(_trident_geometry(slide)))
    return [job / f"features_{encoder}" / f"{name}.h5", job / "patches" / f"{name}_patches.h5"]


def _trident(files: SlideFiles, paths: list[Path], slide: ExportedSlide) -> None:
    name, encoder = slide.slide_id, slide.bag.features.encoder.name
    coords, (features, patches) = slide.bag.coords(), paths
    attributes = _trident_geometry(slide) | {"name": name}
    if size := slide.bag.slide.size:
        attributes |= {"level0_width": size[0], "level0_height": size[1]}
    with files.h5(patches) as file:
        file.create_dataset("coords", data=coords).attrs.update(attributes)
    with files.h5(features) as file:
        _write_features(file, "features", "float32", slide).attrs.update(name=name, encoder=encoder)
        file.create_dataset("coords", data=coords).attrs.update(attributes)


def _stamp_paths(slide: ExportedSlide) -> list[Path]:
    encoder = slide.bag.features.encoder.name
    return [Path(f"{encoder}-{digest(encoder)[:8]}", f"{slide.slide_id}.h5")]


def _stamp(files: SlideFiles, paths: list[Path], slide: ExportedSlide) -> None:
    tiling, encoder = slide.tiling, slide.bag.features.encoder.name
    edge, mpp, coords = _edge(slide.bag, "STAMP"), _mpp(slide.bag, "STAMP"), slide.bag.coords()
    assert coords is not None
    with files.h5(paths[0]) as file:
        _write_features(file, "feats", "float16", slide)
        file["coords"] = (coords * mpp).astype(np.float32)
        # No stamp_version: STAMP refuses one that is newer than its own.
        file.attrs.update(extractor=encoder, unit="um", feat_type="tile")
        file.attrs["tile_size_um"] = tiling.tile_px * tiling.mpp if tiling else edge * mpp
        if tiling:
            file.attrs["tile_size_px"] = tiling.tile_px
