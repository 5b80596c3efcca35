"""OME-TIFF, and the plain TIFFs that OpenSlide does not read."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path

import numpy as np
import simplejpeg
import tifffile
from PIL import Image

from wsimil.base.errors import SlideError
from wsimil.slides import tiff_tags as tags
from wsimil.slides.channels import is_ycbcr, rgb_order, why_not_colour
from wsimil.slides.ome import OmeImage, read_ome_images
from wsimil.slides.raster import Raster, require_readable_grid
from wsimil.slides.resolution import StatedResolution
from wsimil.slides.scene_reader import SceneReader, opening
from wsimil.slides.scenes import Scene, require_few_images
from wsimil.slides.stored_tiles import StoredTiles, jpeg_header
from wsimil.slides.tiff import COPY_AGAIN, require_one_image
from wsimil.specs.geometry import Pixels

_Pages = Sequence[tifffile.TiffPage]
"""One level: a page with all colours, or a page for each."""


class TiffReader(SceneReader):
    """A TIFF in tiles or strips, whose colours are interleaved, in planes or in pages."""

    name = "tifffile"

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._pages: dict[Raster, _Pages] = {}
        self._is_cut = self._is_ycbcr = False
        with opening(path, "a TIFF"), ExitStack() as stack:
            self._tiff = stack.enter_context(tifffile.TiffFile(path))
            if not self._tiff.pages:
                raise SlideError(f"{path.name} is a TIFF whose directory is missing. {COPY_AGAIN}")
            self._lists_images = self._tiff.is_ome
            images = self._ome_scenes(path) if self._tiff.is_ome else [self._plain_scene(path)]
            super().__init__(path, images)
            stack.pop_all()

    def _ome_scenes(self, path: Path) -> list[Scene]:
        first = self._tiff.pages.first
        images = read_ome_images(first.description, path.name, len(self._tiff.pages))
        if len(images) == 1 and not images[0].names_pages:  # as vips users write it
            pages = self._pages_like(first)
            if len(pages) * first.samplesperpixel >= images[0].channels:
                return [self._ome_scene(pages[: len(pages) // images[0].planes or 1], images[0])]
        elif images and all(image.pages for image in images):
            return [
                self._ome_scene([self._tiff.pages[i].aspage() for i in image.pages or ()], image)
                for image in images
            ]
        raise SlideError(
            f"{path.name} lacks images that its OME metadata list. If it is half copied, copy it "
            "again. If they are in other files, join them into one, as `bfconvert` does."
        )

    def _pages_like(self, first: tifffile.TiffPage) -> list[tifffile.TiffPage]:
        return [page.aspage() for page in self._tiff.pages if page.shape == first.shape]

    def _ome_scene(self, pages: _Pages, image: OmeImage) -> Scene:
        stated = image.stated
        if not stated.mpp_x:
            stated = tags.tag_resolution(pages[0]).model_copy(
                update={"objective": stated.objective}
            )
        scene = self._scene(pages, stated, image.descriptions)
        return replace(scene, name=image.name, planes=image.planes)

    def _plain_scene(self, path: Path) -> Scene:
        page, imagej = self._tiff.pages.first, self._tiff.imagej_metadata or {}
        stated = tags.tag_resolution(page, imagej.get("unit"))
        channels = imagej.get("channels", 1)
        planes = page.imagedepth * imagej.get("slices", 1) * imagej.get("frames", 1)
        require_few_images(path.name, channels * planes, "planes")
        if channels > 1 and page.samplesperpixel == 1:
            if len(pages := self._pages_like(page)[:channels]) < channels:
                raise SlideError(
                    f"{path.name} lacks images that ImageJ's metadata list. If it is half copied, "
                    "copy it again. If it is over 4 GB, export it as OME-TIFF."
                )
            self._lists_images = True
            return replace(self._scene(pages, stated, tags.imagej_channels(imagej)), planes=planes)
        if page.samplesperpixel == 1:  # or three pages of colours would be refused as one grey
            require_one_image(path)
        return replace(self._scene([page], stated, ()), planes=planes)

    def _scene(
        self, pages: _Pages, stated: StatedResolution, descriptions: Sequence[Sequence[str]]
    ) -> Scene:
        channels, dtype = tags.colour_samples(pages[0]) * len(pages), tags.sample_type(pages[0])
        order = rgb_order(channels, *descriptions) if len(pages) == channels else [0]
        rasters = self._pyramid([pages[index] for index in order])
        if (channels, dtype) == (3, "uint8") and not self._is_ycbcr:
            self._is_ycbcr = self._hides_ycbcr(pages[0])
        if self._is_ycbcr or tags.is_premultiplied(pages[0]):
            self.reading_rules = 2
        return Scene(
            name="",
            # vips 8.14 converts each further level to YCbCr once more, which ruins its colours.
            rasters=rasters[:1] if self._is_ycbcr else rasters,
            stated=stated,
            unreadable=why_not_colour(channels, dtype),
            may_have_alpha=(channels, dtype) == (4, "uint8"),
        )

    def _hides_ycbcr(self, page: tifffile.TiffPage) -> bool:
        """Look at the fullest tile. vips tags YCbCr in JPEG 2000 just as Bio-Formats tags RGB."""
        if not (page.is_tiled and tags.is_interleaved_jpeg_2000(page)):
            return False
        try:
            tile = self._segment(page, int(np.argmax(page.databytecounts)))
        except Exception:  # reading it later names the cause
            return False
        return tile is not None and is_ycbcr(tile)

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
        require_readable_grid(self._tiff.filename, chunk_px=prod(chunk), chunks=prod(grid))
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
        if self._is_ycbcr and tags.is_interleaved_jpeg_2000(page):
            return _converted(pixels, "YCbCr", "RGB")
        if tags.is_premultiplied(page):
            return _converted(pixels[..., :4], "RGBa", "RGBA")
        return pixels[..., : 3 if tags.has_colours_alone(page) else 4]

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
            if not self._lists_images:
                require_one_image(self.path)
        super().require_whole()

    def stored_tiles(self, level: int) -> StoredTiles | None:
        if len(self.scans) > 1 or self._is_ycbcr:
            return None
        page, *others = self._pages[self.scans[0].pyramid()[self.levels[level].downsample]]
        with self._lock:
            return None if others or not page.is_tiled else StoredTiles.of(page)

    def icc_profile(self) -> bytes | None:
        with self._lock:
            return self._pages[self.scans[0].rasters[0]][0].iccprofile


def _converted(pixels: Pixels, mode: str, to: str) -> Pixels:
    rows, columns = pixels.shape[:2]
    return np.asarray(Image.frombytes(mode, (columns, rows), pixels.tobytes()).convert(to))
