"""What OME's metadata say of an image: its resolution, and the order of its colours."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from defusedxml import ElementTree

from wsimil.slides.resolution import StatedResolution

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
_PRIMARIES = (("red", "r", "ff0000"), ("green", "g", "00ff00"), ("blue", "b", "0000ff"))


def micrometres(length: float | str | None, unit: str | None) -> float | None:
    """Convert a length. It is unknown if it is not positive, or has a unit such as 'pixel'."""
    name = (unit or "").strip().casefold().replace("metre", "meter")
    factor = _MICROMETRES.get(name) or _MICROMETRES.get(name.removesuffix("s"), 0)
    value = float(f"{float(length or 0) * factor:.12g}")
    return value if 0 < value < float("inf") else None


def rgb_order(*descriptions: Sequence[str]) -> list[int]:
    """Return which channels are red, green and blue, by the first names or colours that tell."""
    for words in descriptions:
        folded = [word.strip().lstrip("#").casefold() for word in words]
        order = [index for own in _PRIMARIES for index, word in enumerate(folded) if word in own]
        if len(order) == len(words) == 3:
            return order
    return [0, 1, 2]


@dataclass(frozen=True, kw_only=True)
class OmeImage:
    """One `Image` of OME-XML."""

    name: str
    stated: StatedResolution
    channels: int
    order: list[int]
    """Of its channels, from `rgb_order`."""
    planes: int
    """Focal planes times time points."""
    names_pages: bool
    """Whether it says which pages of the TIFF it lies in."""


def read_ome_images(xml: str) -> list[OmeImage]:
    """Return the images that an OME-TIFF's description lists."""
    root = ElementTree.fromstring(xml)
    powers = {e.get("ID"): e.get("NominalMagnification") for e in root.findall(".//{*}Objective")}
    return [_image(image, powers) for image in root.findall("{*}Image[{*}Pixels]")]


def _image(image: Any, powers: dict[str, str | None]) -> OmeImage:
    pixels, objective = image.find("{*}Pixels"), image.find("{*}ObjectiveSettings")
    mpp_x, mpp_y = (
        micrometres(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "XY"
    )
    power = None if objective is None else powers.get(objective.get("ID"))
    channels = pixels.findall("{*}Channel")
    colours = [f"{int(each.get('Color', -1)) >> 8 & 0xFFFFFF:06x}" for each in channels]
    return OmeImage(
        name=image.get("Name", ""),
        stated=StatedResolution(mpp_x=mpp_x, mpp_y=mpp_y, objective=float(power or 0) or None),
        channels=int(pixels.get("SizeC", 1)),
        planes=int(pixels.get("SizeZ", 1)) * int(pixels.get("SizeT", 1)),
        names_pages=pixels.find("{*}TiffData") is not None,
        order=rgb_order([each.get("Name", "") for each in channels], colours),
    )
