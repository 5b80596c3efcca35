"""What the tags of a TIFF's page say of its channels and its resolution."""

from typing import Any

import tifffile

from wsimil.slides.ome import micrometres
from wsimil.slides.resolution import StatedResolution

JPEG_2000 = (33003, 33004, 33005, 34712)
_COLOUR = (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
_ALPHAS = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}


def imagej_channels(metadata: dict[str, Any]) -> list[list[str]]:
    """Return the labels of a composite's channels, and the colours in which they are shown."""
    colours = [bytes(table[:, -1]).hex() for table in metadata.get("LUTs", ()) if table.ndim == 2]
    return [list(metadata.get("Labels", ())), colours]


def colour_samples(page: tifffile.TiffPage) -> int:
    """Count a page's channels. What the file calls alpha is not one."""
    if page.photometric in _COLOUR:
        return 3
    return page.samplesperpixel - sum(kind in _ALPHAS for kind in page.extrasamples)


def is_interleaved_jpeg_2000(page: tifffile.TiffPage) -> bool:
    """Say whether each of a page's tiles is a JPEG 2000 of three channels."""
    layout = (page.samplesperpixel, page.planarconfig)
    return page.compression in JPEG_2000 and layout == (3, tifffile.PLANARCONFIG.CONTIG)


def has_colours_alone(page: tifffile.TiffPage) -> bool:
    """Say whether samples after the third are to be ignored."""
    return page.photometric in _COLOUR and _fourth_sample(page) not in _ALPHAS


def is_premultiplied(page: tifffile.TiffPage) -> bool:
    """Say whether a page's colours have been multiplied by its alpha."""
    return _fourth_sample(page) == tifffile.EXTRASAMPLE.ASSOCALPHA


def _fourth_sample(page: tifffile.TiffPage) -> int | None:
    """Return what the sample after the three colours is said to be."""
    index = 3 - (page.samplesperpixel - len(page.extrasamples))
    return page.extrasamples[index] if 0 <= index < len(page.extrasamples) else None


def sample_type(page: tifffile.TiffPage) -> str:
    """Name the type of a page's values, with their colour coding if that cannot be decoded."""
    is_jpeg = page.compression == tifffile.COMPRESSION.JPEG
    if page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.MINISBLACK) or (
        page.photometric == tifffile.PHOTOMETRIC.YCBCR and is_jpeg
    ):
        return str(page.dtype)
    return f"{page.dtype} ({tifffile.PHOTOMETRIC(page.photometric).name})"


def tag_resolution(page: tifffile.TiffPage, imagej_unit: str | None = None) -> StatedResolution:
    """Return the resolution in a page's tags."""
    if "XResolution" not in page.tags:
        return StatedResolution()
    unit = _UNITS.get(page.resolutionunit, imagej_unit)
    mpp_x, mpp_y = (micrometres(per_unit and 1 / per_unit, unit) for per_unit in page.resolution)
    return StatedResolution(mpp_x=mpp_x, mpp_y=mpp_y)
