"""Olympus VSI, and the Zeiss CZIs that OpenSlide refuses, through the optional fastslide."""

import struct
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wsimil.base.errors import SlideError
from wsimil.base.extras import import_extra
from wsimil.slides.channels import why_not_colour
from wsimil.slides.raster import Raster
from wsimil.slides.resolution import StatedResolution
from wsimil.slides.scene_reader import SceneReader, opening
from wsimil.slides.scenes import Scene, require_few_images
from wsimil.slides.source import companion_folder
from wsimil.slides.tiff import COPY_AGAIN
from wsimil.specs.geometry import Pixels

_CHUNK_PX = 1024
_SEGMENT = struct.Struct("<16sqq")


class FastSlideReader(SceneReader):
    """The images of a CZI or VSI."""

    name = "fastslide"

    def __init__(self, path: Path) -> None:
        kind = path.suffix.lower().lstrip(".")
        fastslide = import_extra("fastslide", extra=kind, needed_by=path.name, error=SlideError)
        if (folder := companion_folder(path.name)) and not path.with_name(folder).is_dir():
            raise SlideError(f"{path.name} needs its folder '{folder}' beside it. Copy that too.")
        with opening(path, f"a {kind.upper()}"):
            self._slide = fastslide.FastSlide.from_file_path(str(path))
            require_few_images(path.name, self._slide.num_images, "scenes")
            images = [self._slide.images[index] for index in range(self._slide.num_images)]
            super().__init__(path, [self._scene(image) for image in images])

    def _scene(self, image: Any) -> Scene:
        mpp_x, mpp_y = (mpp or None for mpp in image.mpp)
        power = self._slide.properties.get("objective_magnification") or None
        chunk = (_CHUNK_PX, _CHUNK_PX)
        return Scene(
            name=image.name,
            rasters=[
                Raster(size=size, chunk=chunk, load=partial(_load, image, level))
                for level, size in enumerate(image.level_dimensions)
            ],
            stated=StatedResolution(mpp_x=mpp_x, mpp_y=mpp_y, objective=power),
            unreadable=why_not_colour(image.num_channels, self._slide.dtype),
            may_have_alpha=(image.num_channels, str(self._slide.dtype)) == (4, "uint8"),
            planes=image.z_count * image.t_count,
        )

    def close(self) -> None:
        super().close()
        self._slide.close()

    def require_whole(self) -> None:
        """fastslide gives blank pixels for what is missing from a CZI."""
        if self.path.suffix.lower() == ".czi" and _is_cut(self.path):
            raise SlideError(f"{self.path.name} ends before its last tile. {COPY_AGAIN}")
        super().require_whole()

    def icc_profile(self) -> bytes | None:
        return self._slide.icc_profile or None


def _is_cut(czi: Path) -> bool:
    """Follow a CZI's segments, each of which states its length, to the end of the file."""
    size, position = czi.stat().st_size, 0
    with czi.open("rb", buffering=0) as file:
        while position + _SEGMENT.size <= size:
            file.seek(position)
            kind, allocated, used = _SEGMENT.unpack(file.read(_SEGMENT.size))
            if not kind.startswith((b"ZISRAW", b"DELETED")) or allocated < 0:
                return False
            if position + _SEGMENT.size + used > size:
                return True
            position += _SEGMENT.size + allocated
    return False


def _load(image: Any, level: int, row: int, column: int) -> Pixels:
    (width, height), x, y = image.level_dimensions[level], column * _CHUNK_PX, row * _CHUNK_PX
    size = (min(_CHUNK_PX, width - x), min(_CHUNK_PX, height - y))
    return np.array(image.read_region((x, y), level, size).to_interleaved().numpy())
