"""OME-Zarr 0.1 to 0.5, as a folder or a zip: one image, or bioformats2raw's series of them."""

import itertools
import math
import posixpath
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.core.sync import sync

from wsimil.base import limits
from wsimil.base.errors import SlideError
from wsimil.slides.channels import rgb_order, why_not_colour
from wsimil.slides.ome import micrometres
from wsimil.slides.raster import Raster, require_readable_grid
from wsimil.slides.resolution import StatedResolution
from wsimil.slides.scene_reader import SceneReader, opening
from wsimil.slides.scenes import Scene, require_few_images
from wsimil.slides.tiff import COPY_AGAIN
from wsimil.specs.geometry import Pixels

_LEAST_CHUNK_PX = 512
"""Smaller chunks are read several at a time, since each call costs a millisecond."""
_COLOUR_AXES = ("c", "channel", "channels", "s", "rgb")
_CONTRAST, _MOST_CONTRADICTED = 32, 0.05
_DARKEST_GLASS = 190


class ZarrReader(SceneReader):
    """The images of an OME-Zarr. Its `labels`, which are masks, are not read."""

    name = "zarr"

    def __init__(self, path: Path) -> None:
        with opening(path, "an OME-Zarr"), ExitStack() as stack:
            store: Any = path
            root = ""
            if not path.is_dir():
                root = _root_in_zip(path)
                store = zarr.storage.ZipStore(path, mode="r")
            group = zarr.open_group(store, path=root, mode="r")
            stack.callback(group.store.close)
            if not (images := _images(path.name, group)):
                raise SlideError(
                    f"{path.name} is a Zarr without an OME image or a series of them. "
                    "Give the folder of one image, which has `multiscales` in its attributes."
                )
            scenes = {_scene(path.name, image): image for image in images}
            super().__init__(path, list(scenes))
            self._smallest = {s.rasters[0]: _arrays(image)[-1] for s, image in scenes.items()}
            self._open = stack.pop_all()

    def close(self) -> None:
        super().close()
        self._open.close()

    def require_whole(self) -> None:
        super().require_whole()
        smallest = (self._smallest[scan.rasters[0]] for scan in self.scans)
        if not all(sync(_has_chunks(array)) for array in smallest):
            raise SlideError(f"{self.path.name} has no pixels in its smallest level. {COPY_AGAIN}")


async def _has_chunks(array: Any) -> bool:
    """`nchunks_initialized` would go through every chunk that the array could have."""
    async for key in array.store.list_prefix(f"{array.path}/"):
        name = posixpath.basename(key)
        if name not in ("", "zarr.json") and not name.startswith("."):
            return True
    return False


def _root_in_zip(path: Path) -> str:
    """Return the outermost group. A zipped folder has its own name in front."""
    with zipfile.ZipFile(path) as archive:
        groups = [
            n for n in archive.namelist() if posixpath.basename(n) in (".zgroup", "zarr.json")
        ]
    return posixpath.dirname(min(groups, key=lambda name: name.count("/"), default=""))


def _attributes(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)


def _images(file: str, root: Any) -> list[Any]:
    if "multiscales" in _attributes(root):
        return [root]
    if "bioformats2raw.layout" not in _attributes(root):
        return []
    listed = _attributes(root["OME"]).get("series") if "OME" in root else None
    names = listed or itertools.takewhile(root.__contains__, map(str, itertools.count()))
    require_few_images(file, len(listed or ()), "scenes")
    return [root[name] for name in names]


def _arrays(group: Any) -> list[Any]:
    return [group[each["path"]] for each in _attributes(group)["multiscales"][0]["datasets"]]


def _scene(file: str, group: Any) -> Scene:
    attributes = _attributes(group)
    image = attributes["multiscales"][0]
    if len(image["datasets"]) > limits.LEVELS_AN_IMAGE:
        raise SlideError(
            f"{file} declares more levels than the limit of {limits.LEVELS_AN_IMAGE}. "
            "Its metadata may be damaged: export it again."
        )
    arrays = _arrays(group)
    axes = [a if isinstance(a, dict) else {"name": a} for a in image.get("axes", "tczyx")]
    names = _axis_names(file, axes, arrays[0].shape)
    sizes = dict(zip(names, arrays[0].shape, strict=True))
    _require_readable_grids(file, arrays)
    mpp_x, mpp_y = (
        micrometres(_scale(image, index), axes[index].get("unit"))
        for index in (names.index("x"), names.index("y"))
    )
    channels = attributes.get("omero", {}).get("channels", [])
    descriptions = ([str(each.get(key)) for each in channels] for key in ("label", "color"))
    order = rgb_order(sizes.get("c", 1), *descriptions)
    pyramid = _Pyramid(arrays, names, order)
    return Scene(
        name=image.get("name") or "",
        rasters=[pyramid.raster(level) for level in range(len(arrays))],
        stated=StatedResolution(mpp_x=mpp_x, mpp_y=mpp_y),
        unreadable=why_not_colour(sizes.get("c", 1), arrays[0].dtype),
        may_have_alpha=(sizes.get("c"), str(arrays[0].dtype)) == (4, "uint8"),
        planes=math.prod(size for name, size in sizes.items() if name not in ("c", "y", "x")),
    )


def _axis_names(file: str, axes: Sequence[Any], shape: Sequence[int]) -> list[str]:
    """Call three axes x, y and c, whatever the file does. The others get their numbers."""
    given = [axis["name"].lower() for axis in axes]
    types = [axis.get("type") for axis in axes]
    space = [index for index, kind in enumerate(types) if kind == "space"]
    if {"x", "y"} <= set(given):
        space = [given.index("y"), given.index("x")]
    elif len(space) < 2:
        raise SlideError(
            f"{file} does not say which of its axes ({', '.join(given)}) are x and y. "
            "Give those two the type 'space' in its `multiscales`."
        )
    names = {space[-2]: "y", space[-1]: "x"}  # the order that the specification recommends
    colours = [
        index
        for index in range(len(axes))
        if index not in names and (types[index] == "channel" or given[index] in _COLOUR_AXES)
    ]
    if colours:
        names[max(colours, key=shape.__getitem__)] = "c"
    return [names.get(index, str(index)) for index in range(len(axes))]


def _require_readable_grids(file: str, arrays: Sequence[Any]) -> None:
    for array in arrays:
        # A chunk is decoded whole, with all its planes, and even where it reaches past the array.
        *planes, height, width = sorted(array.chunks)
        counts = (-(-n // step) for n, step in zip(array.shape, array.chunks, strict=True))
        chunk_px = width * height * -(-math.prod(planes) // 4)
        require_readable_grid(file, chunk_px=chunk_px, chunks=math.prod(counts))
    if math.prod(arrays[0].chunks) < limits.LEAST_CHUNK_PX:
        raise SlideError(
            f"{file} has chunks of {arrays[0].chunks}, under the limit of "
            f"{limits.LEAST_CHUNK_PX} pixels. Export it again with larger chunks."
        )


def _scale(image: Any, axis: int) -> float | None:
    """Return level 0's scale. The other levels' are not used: bioformats2raw's can be wrong."""
    owners = (image["datasets"][0], image)
    steps = [step for owner in owners for step in owner.get("coordinateTransformations") or ()]
    scales = [step["scale"][axis] for step in steps if "scale" in step]
    return math.prod(scales) if scales else None


class _Pyramid:
    """One image's arrays, from the largest."""

    def __init__(self, arrays: Sequence[Any], axes: list[str], order: list[int]) -> None:
        self._arrays, self._axes, self._order = arrays, axes, order

    def _xy(self, values: Sequence[int]) -> tuple[int, int]:
        return values[self._axes.index("x")], values[self._axes.index("y")]

    def raster(self, level: int) -> Raster:
        array = self._arrays[level]
        size = self._xy(array.shape)
        width, height = (
            min(whole, -(-_LEAST_CHUNK_PX // edge) * edge)
            for edge, whole in zip(self._xy(array.chunks), size, strict=True)
        )
        return Raster(
            size=size, chunk=(width, height), load=partial(self._load, level, width, height)
        )

    def _read(self, level: int, box: Sequence[int]) -> Pixels:
        """Return (height, width, channels) for left, top, right and bottom."""
        wanted = {"y": slice(box[1], box[3]), "x": slice(box[0], box[2]), "c": slice(None)}
        pixels = self._arrays[level][tuple(wanted.get(axis, 0) for axis in self._axes)]
        kept = [axis for axis in self._axes if axis in wanted]
        planes = pixels.transpose([kept.index(axis) for axis in "cyx"])
        return np.stack([planes[channel] for channel in self._order], axis=2)

    def _load(self, level: int, width: int, height: int, row: int, column: int) -> Pixels | None:
        """Zarr fills in for a missing chunk, whether it was left out as empty or has been lost."""
        array, x, y = self._arrays[level], column * width, row * height
        pixels, fill = self._read(level, (x, y, x + width, y + height)), array.fill_value or 0
        stored_width, stored_height = self._xy(array.chunks)
        for top in range(0, len(pixels), stored_height):
            for left in range(0, pixels.shape[1], stored_width):
                part = pixels[top : top + stored_height, left : left + stored_width]
                box = np.add((0, 0, *part.shape[1::-1]), (x + left, y + top) * 2)
                if (part[0, 0] == fill).any():
                    self._fill_in(part, level, box, fill)
        return pixels

    def _fill_in(self, part: Pixels, level: int, box: Any, fill: int) -> None:
        """Make an empty chunk white, unless something shows that it has been lost."""
        colours = part[..., :3]
        empty = [bool((colours[..., channel] == fill).all()) for channel in range(3)]
        if not all(empty):
            is_hidden = part.shape[2] == 4 and not part[..., 3].any()
            lost = any(empty) and _shows_something(colours, fill)
            lost |= is_hidden and _shows_something(colours, colours[0, 0])
        elif len(self._arrays) > 1:
            lost = any(_shows_something(each, fill) for each in self._elsewhere(level, box))
        else:
            lost = self._cuts_tissue(box, fill)
        if lost:
            raise ValueError("a chunk is missing")
        if all(empty):
            colours[:] = 255

    def _cuts_tissue(self, box: Any, fill: int) -> bool:
        """Say whether tissue runs up to the edge of a chunk of the only level."""
        around = self._read(0, np.add(box, (-1, -1, 1, 1)).clip(0).tolist())[..., :3]
        stained = (around != fill).any(axis=2) & (around.min(axis=2) < _DARKEST_GLASS)
        return bool(stained.sum() > max(box[2:] - box[:2]) / 4)

    def _elsewhere(self, level: int, box: Any) -> Iterator[Pixels]:
        """Yield the inside of the same area in the coarser levels, or else in the next finer."""
        for other in range(level + 1, len(self._arrays)) or [max(0, level - 1)]:
            scale = np.divide(
                self._xy(self._arrays[other].shape), self._xy(self._arrays[level].shape)
            )
            inside = (box * np.tile(scale, 2)).astype(int) + np.array([2, 2, -2, -2])
            yield self._read(other, inside.clip(0).tolist())


def _shows_something(pixels: Pixels, fill: int | Pixels) -> bool:
    differs = (np.abs(pixels[..., :3].astype(np.int16) - fill) > _CONTRAST).any(axis=2)
    return bool(differs.sum() > _MOST_CONTRADICTED * differs.size)
