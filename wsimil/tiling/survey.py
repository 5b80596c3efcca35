"""A quick look at a slide: what its header, its smallest level and a few tiles tell."""

from dataclasses import dataclass

import numpy as np

from wsimil.base.errors import SlideError
from wsimil.settings import Tiling
from wsimil.slides.find import Source
from wsimil.slides.picture import read_picture
from wsimil.slides.reader import CorruptPixelsError, SlideReader
from wsimil.slides.staging import open_source
from wsimil.specs.geometry import Frame, coarsest_level
from wsimil.tiling.black_fill import whiten_black_fill
from wsimil.tiling.layout import checked_edge
from wsimil.tiling.tissue import stained_share, why_not_stained

_THUMBNAIL_PX = 256
_MOST_READ_PX = 16_000_000
_PROBES = 3


@dataclass(frozen=True, kw_only=True)
class Survey:
    """A slide that can be tiled."""

    width: int
    height: int
    mpp: float
    places: int
    """Tiles that its scanned area has room for."""
    tissue: float | None
    """The rough share of that area that is tissue or pen, unless it would take long to tell."""
    warnings: list[str]


def survey(source: Source, tiling: Tiling, slide_mpp: float | None) -> Survey:
    """Look at a slide, or raise what tiling it would."""
    with open_source(source) as slide:
        stated, box = slide.stated, slide.plane.scanned
        mpp = stated.resolve(source.path.name, source.table_mpp, slide_mpp)
        edge = checked_edge(slide, mpp, tiling)
        warnings, tissue = [*slide.warnings(), *filter(None, [stated.objective_warning(mpp)])], None
        if box.width * box.height / slide.downsamples[-1] ** 2 > _MOST_READ_PX:
            warnings.append("it has no small pyramid level, so tiling it will be slow")
        else:
            tissue = _tissue_share(slide, coarsest_level(slide.downsamples, tiling.mpp / mpp))
            if not tissue:
                warnings.append("it looks blank")
        places = box.width * box.height // edge**2
        return Survey(
            width=slide.plane.width,
            height=slide.plane.height,
            mpp=mpp,
            places=places,
            tissue=tissue,
            warnings=warnings,
        )


def _tissue_share(slide: SlideReader, level: int) -> float:
    """Return the stained share, once some of the darkest spots have been read at `level`."""
    box = slide.plane.scanned
    frame = Frame.covering(box, max(slide.downsamples[-1], max(box[2:]) / _THUMBNAIL_PX))
    pixels, _ = read_picture(slide, frame)
    whiten_black_fill(pixels)
    if cause := why_not_stained(pixels):
        raise SlideError(f"{slide.path.name}: {cause}")
    darkest = np.argsort(pixels[..., 1], axis=None, kind="stable")[: frame.width : 16]
    spots = np.transpose(np.unravel_index(np.sort(darkest), pixels.shape[:2]))[:, ::-1]
    probes = frame.to_level0(spots[np.linspace(0, len(spots) - 1, _PROBES).astype(int)] + 0.5)
    for number, (x, y) in enumerate((probes.astype(int) / slide.downsamples[level]).tolist(), 1):
        try:
            slide.read((x, y), level, (1, 1))
            break
        except CorruptPixelsError:
            if number == _PROBES:
                raise
    return stained_share(pixels)
