"""PNG and JPEG pictures, such as those of tissue cores. Each is decoded whole."""

import threading
from pathlib import Path

import numpy as np
from PIL import ImageFile, JpegImagePlugin, PngImagePlugin

from wsimil.errors import SlideError
from wsimil.geometry import Pixels
from wsimil.slides.resolution import StatedResolution
from wsimil.slides.scene_reader import SceneReader, opening
from wsimil.slides.scenes import Raster, Scene, why_not_colour
from wsimil.slides.strays import is_own_picture

_KIND = "a PNG or JPEG"


class PlainReader(SceneReader):
    """A picture as it is stored. Its dots per inch are a printer's, so it states no resolution."""

    name = "pillow"

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._pixels: Pixels | None = None
        with opening(path, _KIND), _open(path) as picture:
            if is_own_picture(path):
                raise SlideError(f"{path.name} is a picture that wsimil drew. Give the slide.")
            is_colour = picture.mode in ("RGB", "RGBA", "P")
            dtype = "uint16" if picture.mode.startswith("I") else "uint8"
            scene = Scene(
                name="",
                rasters=[Raster(size=picture.size, chunk=picture.size, load=self._load)],
                stated=StatedResolution(),
                unreadable=why_not_colour(3 if is_colour else len(picture.getbands()), dtype),
            )
            self._profile: bytes | None = picture.info.get("icc_profile")
        super().__init__(path, [scene])

    def _load(self, _row: int = 0, _column: int = 0) -> Pixels:
        with self._lock:
            if self._pixels is None:
                with opening(self.path, _KIND), _open(self.path) as picture:
                    mode = "RGBA" if picture.has_transparency_data else "RGB"
                    same = picture.mode == mode
                    self._pixels = np.asarray(picture if same else picture.convert(mode))
            return self._pixels

    def close(self) -> None:
        super().close()
        self._pixels = None

    def require_whole(self) -> None:
        self._load()

    def icc_profile(self) -> bytes | None:
        return self._profile


def _open(path: Path) -> ImageFile.ImageFile:
    """Open a picture by its content. `Image.open` would apply a lower limit on size than ours."""
    with path.open("rb") as file:
        is_png = file.read(4) == b"\x89PNG"
    return PngImagePlugin.PngImageFile(path) if is_png else JpegImagePlugin.JpegImageFile(path)
