"""PNG and JPEG pictures, such as those of tissue cores."""

import math
import threading
from pathlib import Path

from PIL import ImageFile

from wsimil.base import limits
from wsimil.base.errors import SlideError
from wsimil.slides.channels import not_colour, why_not_colour
from wsimil.slides.raster import Raster, require_readable_grid
from wsimil.slides.resolution import StatedResolution
from wsimil.slides.scene_reader import SceneReader, opening
from wsimil.slides.scenes import Scene
from wsimil.slides.spooled_picture import SpooledPicture, open_picture
from wsimil.slides.strays import is_own_picture
from wsimil.specs.geometry import Box, Pixels

_KIND = "a PNG or JPEG"
_CHUNK_PX = 1024


class PlainReader(SceneReader):
    """A picture as it is stored. Its dots per inch are a printer's, so it states no resolution."""

    name = "pillow"

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._pixels: SpooledPicture | None = None
        with opening(path, _KIND), path.open("rb") as file:
            picture = open_picture(file)
            if is_own_picture(path):
                raise SlideError(f"{path.name} is a picture that wsimil drew. Give the slide.")
            require_readable_grid(path.name, chunk_px=math.prod(picture.size))
            is_colour = picture.mode in ("RGB", "RGBA", "P")
            dtype = "uint16" if picture.mode.startswith("I") else "uint8"
            scene = Scene(
                name="",
                rasters=[Raster(size=picture.size, chunk=(_CHUNK_PX,) * 2, load=self._load)],
                stated=StatedResolution(),
                unreadable=why_not_colour(3 if is_colour else len(picture.getbands()), dtype),
            )
            self._profile: bytes | None = picture.info.get("icc_profile")
            self._refusal = _refusal(path.name, picture)
        super().__init__(path, [scene])

    def _decoded(self) -> SpooledPicture:
        with opening(self.path, _KIND):
            self._pixels = self._pixels or SpooledPicture(self.path)
        return self._pixels

    def _load(self, row: int, column: int) -> Pixels:
        x, y = column * _CHUNK_PX, row * _CHUNK_PX
        width, height = min(_CHUNK_PX, self.plane.width - x), min(_CHUNK_PX, self.plane.height - y)
        with self._lock:
            return self._decoded().read(Box(x, y, width, height))

    def close(self) -> None:
        super().close()
        with self._lock:
            if self._pixels:
                self._pixels.close()
            self._pixels = None

    def require_whole(self) -> None:
        if self._refusal:
            raise self._refusal
        with self._lock:
            self._decoded()

    def icc_profile(self) -> bytes | None:
        return self._profile


def _refusal(name: str, picture: ImageFile.ImageFile) -> SlideError | None:
    """Explain a picture that Pillow opens, but that cannot be tiled."""
    stored = str(picture.tile[0].args)
    if ";16" in stored:  # Pillow keeps only the high bytes
        return not_colour(name, f"{'1 channel' if stored[0] == 'L' else '3 channels'} of uint16")
    if picture.info.get("progressive") and math.prod(picture.size) > limits.PROGRESSIVE_JPEG_PX:
        return SlideError(
            f"{name} is a progressive JPEG of {math.prod(picture.size):,} pixels, over the limit "
            f"of {limits.PROGRESSIVE_JPEG_PX:,}. `jpegtran` makes it a baseline JPEG without loss."
        )
    return None
