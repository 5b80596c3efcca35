"""What OME's metadata say of an image: its resolution, its channels and its pages."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from defusedxml import ElementTree

from wsimil.slides.resolution import StatedResolution
from wsimil.slides.scenes import require_few_images

_MICROMETRES = {
    **dict.fromkeys(("pm", "picometer"), 1e-6),
    **dict.fromkeys(("å", "angstrom"), 1e-4),
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("μm", "um", "micrometer", "micron", "\\u00b5m"), 1.0),
    **dict.fromkeys(("thou", "mil"), 25.4),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("cm", "centimeter"), 1e4),
    **dict.fromkeys(("in", "inch"), 25_400.0),
    **dict.fromkeys(("dm", "decimeter"), 1e5),
    **dict.fromkeys(("m", "meter"), 1e6),
}
"""By OME-XML's symbols, OME-Zarr's names and ImageJ's, after `casefold`."""


def micrometres(length: float | str | None, unit: str | None) -> float | None:
    """Convert a length. It is unknown if it is not positive, or has a unit such as 'pixel'."""
    name = (unit or "").strip().casefold().replace("metre", "meter")
    factor = _MICROMETRES.get(name) or _MICROMETRES.get(name.removesuffix("s"), 0)
    value = float(f"{float(length or 0) * factor:.12g}")
    return value if 0 < value < float("inf") else None


@dataclass(frozen=True, kw_only=True)
class OmeImage:
    """One `Image` of OME-XML."""

    name: str
    stated: StatedResolution
    channels: int
    descriptions: tuple[list[str], list[str]]
    """The channels' names, and their colours."""
    planes: int
    """Focal planes times time points."""
    names_pages: bool
    """Whether it says which pages of the TIFF it lies in."""
    pages: list[int] | None
    """Those of its first plane, by channel. None if the file lacks any page of the image."""


def read_ome_images(xml: str, file: str, n_pages: int) -> list[OmeImage]:
    """Return the images that the description of an OME-TIFF of `n_pages` lists."""
    root = ElementTree.fromstring(xml)
    powers = {e.get("ID"): e.get("NominalMagnification") for e in root.findall(".//{*}Objective")}
    images = root.findall("{*}Image[{*}Pixels]")
    declared = sum(math.prod(_sizes(image.find("{*}Pixels")).values()) for image in images)
    require_few_images(file, declared, "planes")

    def is_here(data: Any) -> bool:
        if (uuid := data.find("{*}UUID")) is None:
            return True
        if own := root.get("UUID"):
            return bool(uuid.text == own)
        return bool(uuid.get("FileName", "").lower() == file.lower())

    return [_image(image, powers, is_here, n_pages) for image in images]


def _image(
    image: Any, powers: dict[str, str | None], is_here: Callable[[Any], bool], n_pages: int
) -> OmeImage:
    pixels, objective = image.find("{*}Pixels"), image.find("{*}ObjectiveSettings")
    mpp_x, mpp_y = (
        micrometres(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "XY"
    )
    power = None if objective is None else powers.get(objective.get("ID"))
    channels, sizes = pixels.findall("{*}Channel"), _sizes(pixels)
    colours = [f"{int(each.get('Color', -1)) >> 8 & 0xFFFFFF:06x}" for each in channels]
    blocks = pixels.findall("{*}TiffData")
    return OmeImage(
        name=image.get("Name", ""),
        stated=StatedResolution(mpp_x=mpp_x, mpp_y=mpp_y, objective=float(power or 0) or None),
        channels=int(pixels.get("SizeC", 1)),
        descriptions=([each.get("Name", "") for each in channels], colours),
        planes=sizes["Z"] * sizes["T"],
        names_pages=bool(blocks),
        pages=_first_pages(filter(is_here, blocks), sizes, n_pages),
    )


def _sizes(pixels: Any) -> dict[str, int]:
    """Count an image's pages along C, Z and T, from the axis that changes most slowly."""
    order = pixels.get("DimensionOrder", "XYCZT")
    axes = sorted("CZT", key=order.find, reverse=True)
    sizes = {axis: max(1, int(pixels.get(f"Size{axis}", 1))) for axis in axes}
    channel = pixels.find("{*}Channel")
    samples = 1 if channel is None else int(channel.get("SamplesPerPixel", 1))
    return sizes | {"C": max(1, sizes["C"] // samples)}


def _first_pages(blocks: Iterable[Any], sizes: dict[str, int], n_pages: int) -> list[int] | None:
    """Follow `TiffData`, each of which places some consecutive planes.

    tifffile's `series` does that too, but builds lists of any length that the file declares.
    """
    shape = tuple(sizes.values())
    pages = np.full(math.prod(shape), -1)
    for block in blocks:
        first = [int(block.get(f"First{axis}", 0)) for axis in sizes]
        page = int(block.get("IFD", 0))
        count = int(block.get("PlaneCount", block.get("NumPlanes", "IFD" in block.attrib)))
        if 0 <= page < n_pages and all(0 <= i < n for i, n in zip(first, shape, strict=True)):
            start = int(np.ravel_multi_index(first, shape))
            count = max(0, min(count or n_pages, n_pages - page, len(pages) - start))
            pages[start : start + count] = np.arange(page, page + count)
    if pages.min() < 0:
        return None
    by_channel = pages.reshape(shape)[tuple(slice(None) if axis == "C" else 0 for axis in sizes)]
    return [int(page) for page in by_channel]
