"""Check what the user says made some imported features, by embedding a few of their tiles again."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wsimil.base.errors import InputError, SlideError
from wsimil.embedding.specs import as_stored, identify_typed, stored_encoders
from wsimil.exchange.find import FeatureFile
from wsimil.exchange.kinds import FeatureKind
from wsimil.exchange.placing import SlideHints, place_tiles
from wsimil.exchange.reading import open_features
from wsimil.settings import Declaring, Settings, Tiling
from wsimil.slides.staging import open_source
from wsimil.slides.tiles import tile_reader
from wsimil.specs.geometry import Pixels
from wsimil.specs.recipe import EncoderSpec, describe_tiling

log = logging.getLogger(__name__)

_SLIDES, _TILES, _LEAST_TILES = 4, 12, 4
_MOST_TRIED = 12
_SAME_SIZE = 1.1
_LEAST_COSINE = 0.95
_REMEDY = "Correct the declaration, or import the features without --made-with."


@dataclass(frozen=True, kw_only=True)
class _Sample:
    """Some tiles of a slide, with the features that their file has."""

    file: Path
    tile_um: float
    pixels: Pixels
    features: NDArray[np.float32]


def check_declaration(
    kind: FeatureKind, slides: Sequence[tuple[FeatureFile, SlideHints]], chosen: Settings, out: Path
) -> FeatureKind:
    """Return the features' kind as declared, or refuse a declaration that does not hold."""
    source = chosen[Declaring].made_with
    assert source
    tiling = (kind.tiling or Tiling()).model_copy(update=chosen[Tiling].given())
    samples = _samples(slides, tiling)
    tile_um = float(np.median([sample.tile_um for sample in samples]))
    if not 1 / _SAME_SIZE <= tile_um / (tiling.tile_px * tiling.mpp) <= _SAME_SIZE:
        raise InputError(
            f"These tiles are {tile_um:.4g} µm wide, and so are not {describe_tiling(tiling)}. "
            f"Declare their size, such as --mpp {tile_um / tiling.tile_px:.2g} "
            f"--tile-px {tiling.tile_px}."
        )
    encoder = as_stored(identify_typed(source, chosen), stored_encoders(out))
    if encoder.width != kind.encoder.width:
        raise InputError(
            f"{source} gives {encoder.width} features for a tile, and these files have "
            f"{kind.encoder.width}. {_REMEDY}"
        )
    cosine, file = min(zip(_agreements(encoder, samples), (s.file for s in samples), strict=True))
    if not cosine >= _LEAST_COSINE:
        raise InputError(
            f"{source} does not give the features in {file}: on the same tiles their centred "
            f"cosine is {cosine:.3f}, and {_LEAST_COSINE} is needed. They may be from other "
            f"weights, another --stage, other preprocessing or other slides. {_REMEDY}"
        )
    log.info(
        "%s gives these features: the centred cosine is at least %.3f (slides compared: %d). "
        "New slides will be tiled with wsimil's own tissue detection.",
        source,
        cosine,
        len(samples),
    )
    return FeatureKind(encoder=EncoderSpec(**dict(encoder)), tiling=tiling)


def _samples(slides: Sequence[tuple[FeatureFile, SlideHints]], tiling: Tiling) -> list[_Sample]:
    """Read tiles of a few slides, from all over the cohort."""
    samples, cause = [], "no feature file is named after one of --slides."
    order = [*_spread(len(slides), _SLIDES), *_spread(len(slides), _MOST_TRIED)]
    for index in dict.fromkeys(order):
        try:
            samples.append(_sample(*slides[index], tiling))
        except SlideError as error:
            cause = str(error)
        if len(samples) == _SLIDES:
            break
    if not samples:
        raise InputError(f"--made-with is checked on the slides, but {cause}")
    return samples


def _spread(total: int, count: int) -> list[int]:
    return [(2 * n + 1) * total // (2 * min(total, count)) for n in range(min(total, count))]


def _sample(file: FeatureFile, hints: SlideHints, tiling: Tiling) -> _Sample:
    assert hints.source
    with open_features(file) as found:
        record, coords = place_tiles(found, hints, None)
        edge, mpp = record.tile_px_level0, record.mpp
        if coords is None or not (edge and mpp) or len(coords) < _LEAST_TILES:
            raise SlideError(
                f"{file.path} needs several tiles with coordinates, their size and the slide's "
                "resolution. Add CLAM's patches folder, --tile-px-level0 or --slide-mpp."
            )
        rows = _spread(len(coords), _TILES)
        features = np.concatenate([found.rows.read(row, row + 1) for row in rows])
    with (
        open_source(hints.source) as slide,
        closing(tile_reader(slide, coords[rows], edge, tiling.mpp / mpp)) as reader,
    ):
        pixels = np.empty((len(rows), reader.px, reader.px, 3), np.uint8)
        reader.read(range(len(rows)), pixels)
    return _Sample(
        file=file.path, tile_um=edge * mpp, pixels=pixels, features=features.astype(np.float32)
    )


def _agreements(spec: EncoderSpec, samples: Sequence[_Sample]) -> list[float]:
    """Return each slide's median cosine, after the mean of its imported features is taken away."""
    import torch

    from wsimil.embedding.encoder import load_as
    from wsimil.embedding.pixels import resized

    encoder, medians = load_as(spec), []
    for sample in samples:
        tiles = resized(
            torch.from_numpy(sample.pixels), encoder.preset.input_px, spec.interpolation
        )
        ours, theirs = encoder(tiles.float()), torch.from_numpy(sample.features)
        cosines = torch.cosine_similarity(ours - theirs.mean(0), theirs - theirs.mean(0))
        medians.append(float(cosines.nan_to_num().median()))
    return medians
