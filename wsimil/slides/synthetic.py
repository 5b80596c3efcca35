"""Synthetic slides that look a little like H&E, as real pyramidal files."""

from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from wsimil.files.writing import atomic
from wsimil.specs.geometry import Pixels

MPP = 0.5
_GLASS, _EOSIN, _DEEP_EOSIN = (244, 243, 245), (238, 190, 214), (214, 128, 176)
_CYTOPLASM, _NUCLEUS = (186, 130, 190), (84, 48, 128)
_CELL_PX = 8
"""Of the coarse masks that say where tissue and lesion lie."""


def _field(rng: np.random.Generator, size: tuple[int, int], grain: tuple[int, int]) -> Image.Image:
    """Return smooth noise, with blobs of about `grain` pixels."""
    shape = (size[1] // grain[1] + 2, size[0] // grain[0] + 2)
    return Image.fromarray(rng.integers(256, size=shape, dtype=np.uint8)).resize(size)


def _blob(
    rng: np.random.Generator, size: tuple[int, int], centre: NDArray[np.float64], radius: float
) -> NDArray[np.bool_]:
    y, x = np.mgrid[0 : 1 : size[1] * 1j, 0 : 1 : size[0] * 1j]
    wobble = np.asarray(_field(rng, size, (size[0] // 6, size[1] // 6))) / 255 - 0.5
    return np.asarray(np.hypot(x - centre[0], y - centre[1]) < radius * (1 + 0.5 * wobble))


def draw_slide(size: tuple[int, int], seed: int, *, lesion: bool) -> Pixels:
    """Return a piece of stroma on glass. A lesion is a patch of large, crowded nuclei."""
    rng, coarse = np.random.default_rng(seed), (size[0] // _CELL_PX, size[1] // _CELL_PX)
    tissue = _blob(rng, coarse, rng.uniform(0.47, 0.53, 2), 0.42)
    tumour = (
        _blob(rng, coarse, rng.uniform(0.32, 0.68, 2), rng.uniform(0.1, 0.16)) & tissue & lesion
    )

    def paint(colour: tuple[int, int, int], where: Image.Image) -> None:
        picture.paste(colour, mask=where.resize(size, Image.Resampling.BILINEAR))

    picture = Image.new("RGB", size, _EOSIN)
    paint(_DEEP_EOSIN, Image.blend(_field(rng, size, (26, 5)), _field(rng, size, (260, 200)), 0.4))
    paint(_CYTOPLASM, Image.fromarray(tumour * np.uint8(200)).filter(ImageFilter.BoxBlur(2)))
    draw = ImageDraw.Draw(picture)
    for where, density, radius in ((tissue & ~tumour, 0.035, 4.5), (tumour, 0.13, 9)):
        for y, x in np.argwhere(where & (rng.random(where.shape) < density)) * _CELL_PX:
            width, height = radius * rng.uniform(0.6, 1.4, 2)
            shade = tuple((np.add(_NUCLEUS, rng.integers(-20, 45))).tolist())
            draw.ellipse((x - width, y - height, x + width, y + height), shade)
    paint(_GLASS, Image.fromarray(~tissue * np.uint8(255)).filter(ImageFilter.BoxBlur(1)))
    return np.asarray(picture)


def write_slide(
    path: Path, pixels: Pixels, mpp: float | None = MPP, *, icc_profile: bytes | None = None
) -> None:
    """Write a tiled JPEG pyramid that OpenSlide opens."""
    with atomic(path, recorded=False) as part, tifffile.TiffWriter(part) as tiff:
        for downsample in (1, 4):
            per_cm = 1e4 / (mpp * downsample) if mpp else 1
            tiff.write(
                np.asarray(Image.fromarray(pixels).reduce(downsample)),
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": 85},
                subfiletype=int(downsample > 1),
                resolution=(per_cm, per_cm),
                resolutionunit="CENTIMETER" if mpp else "NONE",
                iccprofile=icc_profile,
                metadata=None,
            )
