"""A slide's colour handling as one lookup table, which a device can apply to whole batches.

This runs in the reader processes, which do not import torch.
"""

import io
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from wsimil.base.arrays import Floats
from wsimil.base.errors import SlideError
from wsimil.embedding.reading import ReadPlan
from wsimil.embedding.stains import METHODS, ColourMap, FitError
from wsimil.settings import Colouring
from wsimil.slides.access import Tick
from wsimil.slides.reader import SlideReader
from wsimil.slides.tiles import level_reader
from wsimil.specs.geometry import Coords

ColourTable = NDArray[np.float32]
"""The new colour of each node of an even grid over RGB: (3, blue, green, red)."""

_NODES = np.arange(0, 256, 5, dtype=float)
_FITTED_TILES = 64
_PIXELS_AN_EDGE = 32


@dataclass(frozen=True, kw_only=True)
class FittedColours:
    """How a slide's colours are changed."""

    settings: Colouring = field(default_factory=Colouring)
    table: ColourTable | None = None
    """None if they stay as they are."""
    warnings: tuple[str, ...] = ()


def fit_colours(
    slide: SlideReader, tick: Tick, *, plan: ReadPlan, coords: Coords, settings: Colouring
) -> FittedColours:
    """Fit the colour handling to a slide. The same tiles always give the same table."""
    steps: list[ColourMap] = []
    warnings: tuple[str, ...] = ()
    if settings.icc:
        if profile := slide.icc_profile():
            steps.append(_to_srgb(profile, slide.path.name))
        else:
            warnings = ("it has no ICC profile, so --icc took its colours to be sRGB",)
    if settings.stain != "none":
        pixels = _in_turn(steps, _sample_pixels(slide, plan, coords, tick))
        try:
            steps.append(METHODS[settings.stain](pixels))
        except FitError as error:
            raise SlideError(
                f"{slide.path.name}: --stain {settings.stain} cannot be fitted, because {error}. "
                "Leave it out, or embed all slides with --stain none."
            ) from None
    table = as_table(steps) if steps else None
    return FittedColours(settings=settings, table=table, warnings=warnings)


def as_table(steps: list[ColourMap]) -> ColourTable:
    """Tabulate some maps of colours, one after the other."""
    blue, green, red = np.meshgrid(_NODES, _NODES, _NODES, indexing="ij")
    mapped = _in_turn(steps, np.stack([red, green, blue], -1))
    return np.ascontiguousarray(np.moveaxis(mapped, -1, 0), np.float32)


def _in_turn(steps: list[ColourMap], pixels: Floats) -> Floats:
    for step in steps:
        pixels = step(pixels).clip(0, 255)
    return pixels


def _sample_pixels(slide: SlideReader, plan: ReadPlan, coords: Coords, tick: Tick) -> Floats:
    """Return pixels, (N, 3), of tiles from all over the slide."""
    rows = np.unique(np.linspace(0, len(coords) - 1, _FITTED_TILES).astype(int))
    tile, step = np.empty((1, plan.px, plan.px, 3), np.uint8), max(1, plan.px // _PIXELS_AN_EDGE)
    samples = []
    with closing(level_reader(slide, coords[rows], plan.edge, plan.level)) as reader:
        for row in range(len(rows)):
            reader.read(range(row, row + 1), tile)  # a corrupt tile comes as white
            samples.append(tile[0, ::step, ::step].reshape(-1, 3).astype(float))
            tick()
    return np.concatenate(samples)


def _to_srgb(profile: bytes, name: str) -> ColourMap:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        intent = ImageCms.Intent(ImageCms.getDefaultIntent(source))
        transform = ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), "RGB", "RGB", intent
        )
    except (ImageCms.PyCMSError, OSError) as error:
        raise SlideError(
            f"{name}: its ICC profile cannot be used ({error}). Embed all slides without --icc."
        ) from None

    def convert(rgb: Floats) -> Floats:
        row = Image.fromarray(rgb.astype(np.uint8).reshape(1, -1, 3))
        return np.asarray(transform.apply(row), float).reshape(rgb.shape)

    return convert
