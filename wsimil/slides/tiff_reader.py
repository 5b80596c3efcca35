"""OME-TIFF, and the plain TIFFs that OpenSlide does not read."""

import math
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
import tifffile

from wsimil.errors import SlideError
from wsimil.geometry import Pixels
from wsimil.slides.ome import OmeImage, micrometres, read_ome_images
from wsimil.slides.resolution import StatedResolution
from wsimil.slides.scene_reader import SceneReader, opening
from wsimil.slides.scenes import Raster, Scene, why_not_colour
from wsimil.slides.stored_tiles import StoredTiles, jpeg_header
from wsimil.slides.tiff import COPY_AGAIN, require_one_image

_COLOUR = (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_Pages = Sequence[tifffile.TiffPage]
"""One level: a page with all colours, or a page for each."""


class TiffReader(SceneReader):
    """A TIFF in tiles or strips, whose colours are interleaved, in planes or in pages."""

    name = "tifffile"

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._pages: dict[Raster, _Pages] = {}
        self._is_cut = False
        with opening(path, "a TIFF"), ExitStack() as stack:
            # Other files are not followed: they would be neither fingerprinted nor staged.
            self._tiff = stack.enter_context(tifffile.TiffFile(path, _multifile=False))
            if not self._tiff.pages:
                raise SlideError(f"{path.name} is a TIFF whose directory is missing. {COPY_AGAIN}")
            images = self._ome_scenes(path) if self._tiff.is_ome else [self._plain_scene()]
            super().__init__(path, images)
            stack.pop_all()

    def _ome_scenes(self, path: Path) -> list[Scene]:
        images, every = read_ome_images(self._tiff.pages.first.description), self._tiff.series
        if len(images) == 1 and not images[0].names_pages:  # as vips users write it
            first = self._tiff.pages.first
            pages = [page.aspage() for page in self._tiff.pages if page.shape == first.shape]
            if len(pages) * first.samplesperpixel >= images[0].channels:
                return [self._ome_scene(pages[: len(pages) // images[0].planes or 1], images[0])]
        elif len(images) == len(every) and all(
            series.kind == "ome" and None not in list(series.pages) for series in every
        ):
            return list(map(self._ome_scene, map(_first_plane, every), images))
        raise SlideError(
            f"{path.name} lacks images that its OME metadata list. If it is half copied, copy it "
            "again. If they are in other files, join them into one, as `bfconvert` does."
        )

    def _ome_scene(self, pages: _Pages, image: OmeImage) -> Scene:
        first, stated = pages[0], image.stated
        channels = _colour_samples(first) * len(pages)
        if not stated.mpp_x:
            stated = _tag_resolution(first).model_copy(update={"objective": stated.objective})
        order = image.order if len(pages) == channels == 3 else [0]
        return Scene(
            name=image.name,
            rasters=self._pyramid([pages[index] for index in order]),
            stated=stated,
            unreadable=why_not_colour(channels, _sample_type(first)),
            planes=image.planes,
        )

    def _plain_scene(self) -> Scene:
        page = self._tiff.pages.first
        return Scene(
            name="",
            rasters=self._pyramid([page]),
            stated=_tag_resolution(page, (self._tiff.imagej_metadata or {}).get("unit")),
            unreadable=why_not_colour(_colour_samples(page), _sample_type(page)),
            planes=page.imagedepth,
        )

    def _pyramid(self, pages: _Pages) -> list[Raster]:
        """Return the rasters of some pages, and of their SubIFDs or the reduced pages after."""
        below = [[each.aspage() for each in page.pages or ()] for page in pages]
        self._is_cut |= any(
            len(b) < len(p.subifds or ()) for p, b in zip(pages, below, strict=True)
        )
        if len(pages) == 1 and not below[0] and len(pages[0].treeindex) == 1:
            for index in range(pages[0].index + 1, len(self._tiff.pages)):
                page = self._tiff.pages[index].aspage()
                if not (page.is_reduced and page.is_tiled):
                    break
                below[0].append(page)
        alike = (
            level
            for level in zip(*below, strict=False)
            if (level[0].samplesperpixel, level[0].dtype) == (pages[0].samplesperpixel, np.uint8)
        )
        return [self._raster(level) for level in (pages, *alike)]

    def _raster(self, pages: _Pages) -> Raster:
        page = pages[0]
        size = (page.imagewidth, page.imagelength)
        chunk = (page.tilewidth, page.tilelength) if page.is_tiled else (size[0], page.rowsperstrip)
        grid = (-(-size[1] // chunk[1]), -(-size[0] // chunk[0]))
        raster = Raster(size=size, chunk=chunk, load=partial(self._load, pages, grid))
        self._pages[raster] = pages
        return raster

    def _load(self, pages: _Pages, grid: tuple[int, int], row: int, column: int) -> Pixels | None:
        page = pages[0]
        planar = page.planarconfig == tifffile.PLANARCONFIG.SEPARATE
        parts = [
            self._segment(each, (plane * grid[0] + row) * grid[1] + column)
            for each in pages
            for plane in range(page.samplesperpixel if planar else 1)
        ]
        found = [part for part in parts if part is not None]
        if not found:
            return None
        if len(found) < len(parts):
            raise ValueError("one of its colours is missing")
        pixels = found[0] if len(found) == 1 else np.concatenate(found, axis=2)
        has_alpha = page.extrasamples[:1] not in ((), (tifffile.EXTRASAMPLE.UNSPECIFIED,))
        return pixels[..., : 3 + has_alpha]

    def _segment(self, page: tifffile.TiffPage, index: int) -> Pixels | None:
        """Decode one tile or strip, as (height, width, samples)."""
        if not (length := page.databytecounts[index]):
            return None
        with self._lock:
            self._tiff.filehandle.seek(page.dataoffsets[index])
            stored = self._tiff.filehandle.read(min(length, self._tiff.filehandle.size))
            decode = page.decode  # making it reads from the file
        if len(stored) < length:
            raise ValueError("the file ends here")
        samples = 1 if page.planarconfig == tifffile.PLANARCONFIG.SEPARATE else page.samplesperpixel
        if page.compression == tifffile.COMPRESSION.JPEG and samples in (1, 3):
            # Bio-Formats tags planes of R, G and B as YCbCr, so planes are taken as they are.
            whole, colours = jpeg_header(page) + stored[2:], "GRAY" if samples == 1 else "RGB"
            return np.asarray(simplejpeg.decode_jpeg(whole, colorspace=colours, strict=True))
        return np.asarray(decode(stored, index, jpegtables=page.jpegtables)[0])[0]  # type: ignore[no-any-return]

    def close(self) -> None:
        super().close()
        self._tiff.close()

    def require_whole(self) -> None:
        pages = [page for level in self._pages.values() for page in level]
        with opening(self.path, "a TIFF"):
            end = max(np.add(page.dataoffsets, page.databytecounts).max() for page in pages)
            if self._is_cut or end > self._tiff.filehandle.size:
                raise SlideError(f"{self.path.name} ends before its last tile. {COPY_AGAIN}")
            if not self._tiff.is_ome:
                require_one_image(self.path)
        super().require_whole()

    def stored_tiles(self, level: int) -> StoredTiles | None:
        if len(self.scans) > 1:
            return None
        page, *others = self._pages[self.scans[0].pyramid()[self.levels[level].downsample]]
        with self._lock:
            return None if others or not page.is_tiled else StoredTiles.of(page)

    def icc_profile(self) -> bytes | None:
        with self._lock:
            return self._pages[self.scans[0].rasters[0]][0].iccprofile


def _first_plane(series: Any) -> _Pages:
    """Return a page for each channel. The step between them depends on the order of the axes."""
    sizes = dict(zip(series.axes, series.shape, strict=True))
    step = math.prod(sizes[axis] for axis in series.axes.partition("C")[2] if axis not in "SYX")
    return [series.pages[channel * step].aspage() for channel in range(sizes.get("C", 1))]


def _colour_samples(page: tifffile.TiffPage) -> int:
    """Count a page's channels. The alpha of RGB is not one."""
    return 3 if page.photometric in _COLOUR else page.samplesperpixel


def _sample_type(page: tifffile.TiffPage) -> str:
    """Name the type of a page's values, with their colour coding if that cannot be decoded."""
    is_jpeg = page.compression == tifffile.COMPRESSION.JPEG
    if page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.MINISBLACK) or (
        page.photometric == tifffile.PHOTOMETRIC.YCBCR and is_jpeg
    ):
        return str(page.dtype)
    return f"{page.dtype} ({tifffile.PHOTOMETRIC(page.photometric).name})"


def _tag_resolution(page: tifffile.TiffPage, imagej_unit: str | None = None) -> StatedResolution:
    if "XResolution" not in page.tags:
        return StatedResolution()
    unit = _UNITS.get(page.resolutionunit, imagej_unit)
    mpp_x, mpp_y = (micrometres(per_unit and 1 / per_unit, unit) for per_unit in page.resolution)
    return StatedResolution(mpp_x=mpp_x, mpp_y=mpp_y)
