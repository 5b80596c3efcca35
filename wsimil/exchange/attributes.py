"""What the attributes of CLAM's, TRIDENT's and STAMP's files say about their tiles."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from wsimil.base import limits
from wsimil.settings import Tiling

STAMP_1_TILE_PX = 224
"""STAMP 1 counts in the pixels of its tiles, which have this edge whatever their size in µm."""
STAMP_1_DEFAULT_UM = 256

_TRIDENT = (
    "patch_size",
    "patch_size_level0",
    "level0_magnification",
    "target_magnification",
    "overlap",
)
_NAMES = (
    *_TRIDENT,
    "level0_width",
    "level0_height",
    "patch_level",
    "downsample",
    "level_dim",
    "downsampled_level_dim",
    "unit",
    "tile_size",
    "tile_size_um",
    "tile_size_px",
    "encoder",
    "extractor",
    "wsimil",
)

Attributes = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class TileGeometry:
    """How to read a file's coordinates. What the file does not state is None."""

    unit: Literal["px", "um", "stamp 1", "unknown"] = "px"
    """Of the coordinates and of `edge`. Pixels are those of level 0."""
    coords_scale: float = 1
    """What to multiply the coordinates by to get that unit."""
    edge: float | None = None
    tiling: Tiling | None = None
    description: str | None = None
    """The tiles' size in the other tool's terms."""
    slide_size: tuple[int, int] | None = None
    approximate_slide_size: tuple[int, int] | None = None
    """CLAM gives only the size of the level that it cut from, and that level's downsample."""
    trident_attributes: Mapping[str, float] | None = None
    """For an export to give back."""


def read_attributes(*nodes: Any) -> dict[str, Any]:
    """Read only the attributes that wsimil uses. None of them has more than two values."""
    found = {}
    for node in nodes:
        for name in filter(node.attrs.__contains__, _NAMES):
            shape = node.attrs.get_id(name).shape
            if shape is None:
                continue
            if (count := math.prod(shape)) > 2:
                raise ValueError(f"its attribute '{name}' has {count:,} values")
            values = np.ravel(node.attrs[name]).tolist()
            value = values[0] if count == 1 else values
            value = value.decode() if isinstance(value, bytes) else value
            if count and value != "None":  # as TRIDENT writes a missing value
                found[name] = value
    return found


def _pair(attributes: Attributes, name: str) -> tuple[float, float]:
    x, y = np.broadcast_to(np.asarray(attributes[name], float), 2).tolist()
    if not (0 < x <= limits.SLIDE_EDGE_PX and 0 < y <= limits.SLIDE_EDGE_PX):
        raise ValueError(f"its attribute '{name}' is {attributes[name]}")
    return x, y


def _number(attributes: Attributes, name: str) -> float:
    return _pair(attributes, name)[0]


def pixel_geometry(attributes: Attributes, saved_patch_px: int | None) -> TileGeometry:
    """Interpret CLAM's or TRIDENT's attributes. `saved_patch_px` is the edge of CLAM's `imgs`."""
    if "target_magnification" in attributes or "patch_size_level0" in attributes:
        return _trident(attributes)
    if "downsample" not in attributes and attributes.get("patch_level") == 0:
        attributes = {**attributes, "downsample": 1}
    if "downsample" not in attributes:
        unit: Literal["px", "unknown"] = "unknown" if saved_patch_px else "px"
        return TileGeometry(unit=unit, slide_size=_trident_slide_size(attributes))
    return _clam(attributes, saved_patch_px)


def _trident_slide_size(attributes: Attributes) -> tuple[int, int] | None:
    if "level0_width" not in attributes:
        return None
    return int(_number(attributes, "level0_width")), int(_number(attributes, "level0_height"))


def _trident(attributes: Attributes) -> TileGeometry:
    description = stated = None
    if "target_magnification" in attributes:
        px, target = _number(attributes, "patch_size"), _number(attributes, "target_magnification")
        description = f"{px:g} px at {target:g}×"
        stated = {name: float(attributes[name]) for name in _TRIDENT if name in attributes}
    if "patch_size_level0" in attributes:
        edge = _number(attributes, "patch_size_level0")
    else:
        edge = px * _number(attributes, "level0_magnification") / target
    return TileGeometry(
        edge=edge,
        description=description,
        slide_size=_trident_slide_size(attributes),
        trident_attributes=stated,
    )


def _clam(attributes: Attributes, saved_patch_px: int | None) -> TileGeometry:
    across, down = _pair(attributes, "downsample")
    size, shrunk = None, 1
    if "level_dim" in attributes:
        width, height = _pair(attributes, "level_dim")
        size = (round(width * across), round(height * down))
        if "downsampled_level_dim" in attributes:
            shrunk = max(1, round(width / _number(attributes, "downsampled_level_dim")))
    if saved_patch_px:
        # The script that saves pixels divides coordinates by the truncated downsample, and by the
        # further factor by which it shrinks its patches.
        return TileGeometry(
            coords_scale=max(1, int(across)) * shrunk,
            edge=saved_patch_px * across * shrunk,
            approximate_slide_size=size,
        )
    edge = _number(attributes, "patch_size") * across if "patch_size" in attributes else None
    return TileGeometry(edge=edge, approximate_slide_size=size)


def stamp_geometry(attributes: Attributes, coords: NDArray[np.float64] | None) -> TileGeometry:
    """Interpret STAMP's attributes. Files of STAMP 1 have none, and are known by their grid."""
    if "tile_size_um" in attributes or attributes.get("unit") == "um":
        name = next((name for name in ("tile_size_um", "tile_size") if name in attributes), None)
        if name is None:
            return TileGeometry(unit="um")
        um, tiling = _number(attributes, name), None
        if "tile_size_px" in attributes:
            px = _number(attributes, "tile_size_px")
            tiling = Tiling(mpp=um / px, tile_px=int(px))
        return TileGeometry(unit="um", edge=um, tiling=tiling, description=f"{um:g} µm")
    if coords is not None and not ((coords - coords.min(axis=0)) % STAMP_1_TILE_PX).any():
        is_stamp_1 = len(coords) > 1 or not (coords % STAMP_1_TILE_PX).any()
        return TileGeometry(unit="stamp 1" if is_stamp_1 else "unknown")
    return TileGeometry(unit="unknown")
