"""Whether an image's channels are 8-bit colour, and which of them is which."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from wsimil.base.errors import SlideError
from wsimil.slides.raster import Chunks, Raster
from wsimil.slides.reader import CorruptPixelsError
from wsimil.specs.geometry import Pixels

_PRIMARIES = (("red", "r", "ff0000"), ("green", "g", "00ff00"), ("blue", "b", "0000ff"))
_SAMPLES_A_SIDE, _SAMPLE_PX = 5, 256
_NOISE = 8
"""Grey levels by which lossy compression moves an even area."""


def why_not_colour(channels: int, dtype: object) -> str | None:
    """Describe pixels that are not 8-bit RGB. What the file calls alpha is not a channel."""
    if (channels, str(dtype)) == (3, "uint8"):
        return None
    return f"{channels} channel{'s' * (channels != 1)} of {dtype}"


def not_colour(file: str, pixels: str) -> SlideError:
    """Return the refusal of a file whose pixels `why_not_colour` has described."""
    return SlideError(
        f"{file} has {pixels}, and wsimil reads only bright-field slides in 8-bit RGB. "
        "If it is one, export it as 8-bit RGB. Fluorescence is not supported."
    )


def rgb_order(count: int, *descriptions: Sequence[str]) -> list[int]:
    """Return the channels as red, green, blue and any fourth, by the first words that tell."""
    every = range(min(count, 4))
    for words in descriptions:
        folded = [word.strip().lstrip("#").casefold() for word in words]
        order = [index for own in _PRIMARIES for index, word in enumerate(folded) if word in own]
        if len(order) == 3 and len(words) == count <= 4:
            return order + [index for index in every if index not in order]
    return list(every)


def is_ycbcr(pixels: Pixels) -> bool:
    """Say whether a tile of tissue is YCbCr: its detail is in the first channel alone.

    In RGB, every stain shows in at least two.
    """
    spread, mean = pixels.std((0, 1)), pixels.mean((0, 1))
    return bool(spread[0] > 1.5 * spread[1:].max() and (abs(mean[1:] - 128) < 48).all())


def has_alpha(levels: Sequence[Raster], chunks: Chunks) -> bool:
    """Say whether a fourth channel can only be alpha: it is opaque, except over even colour.

    Neither a fourth stain nor a mask of a tumour is like that. The smallest level shows all of a
    sparse scan, and the largest shows what a writer may have blanked in the others.
    """
    counts = [_count_alpha(raster, chunks) for raster in dict.fromkeys((levels[0], levels[-1]))]
    is_plain = all(opaque >= 10 * doubtful for opaque, doubtful in counts)
    return is_plain and any(opaque for opaque, _ in counts)


def _count_alpha(raster: Raster, chunks: Chunks) -> tuple[int, int]:
    """Count the sampled pixels that are opaque, and those that would hide something."""
    opaque = doubtful = 0
    for pixels in _samples(raster, chunks):
        alpha = pixels[..., 3]
        hidden = pixels[alpha <= _NOISE][:, :3].astype(np.int16)
        solid = int((alpha >= 255 - _NOISE).sum())
        opaque += solid
        doubtful += alpha.size - solid - len(hidden)
        if len(hidden):
            doubtful += int((abs(hidden - np.median(hidden, 0)) > _NOISE).any(1).sum())
    return opaque, doubtful


def _samples(raster: Raster, chunks: Chunks) -> Iterator[Pixels]:
    """Yield thinned chunks from all over a raster, without their padding."""
    (width, height), (across, down) = raster.size, raster.chunk
    columns, rows = (
        np.unique(np.linspace(0, edge - 1, _SAMPLES_A_SIDE).astype(int) // step).tolist()
        for edge, step in zip(raster.size, raster.chunk, strict=True)
    )
    for row, column in itertools.product(rows, columns):
        with suppress(CorruptPixelsError):  # tiling counts what is corrupt
            if (chunk := chunks.chunk(raster, row, column)) is not None:
                inside = chunk[: height - row * down, : width - column * across]
                yield inside[:: -(-down // _SAMPLE_PX), :: -(-across // _SAMPLE_PX)]
