"""Place imported tiles on their slide, in level-0 pixels."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from wsimil.base.errors import SlideError
from wsimil.cohort.matching import Matcher
from wsimil.exchange.attributes import STAMP_1_DEFAULT_UM, STAMP_1_TILE_PX
from wsimil.exchange.reading import SlideFeatures
from wsimil.slides.find import Slides, Source, slides_by_id
from wsimil.slides.source import is_same_content
from wsimil.slides.staging import open_source
from wsimil.specs.geometry import Coords
from wsimil.store.records import SlideRecord

_SIZE_TOLERANCE = 0.01
_ASSUMED = (
    f"the file does not state its tile size, so STAMP's default of {STAMP_1_DEFAULT_UM} µm is "
    "assumed; if that is wrong the tiles are misplaced, so import again with --tile-px-level0"
)
_POSITIONS = (
    "columns of whole numbers at the start or end of its rows ({}) are the tiles' positions, "
    "not features, and are left out"
)
_UNKNOWN_UNIT = "the file does not state the unit of its coordinates, so its tiles cannot be placed"


@dataclass(frozen=True, kw_only=True)
class SlideHints:
    """What the user has given besides the feature file."""

    source: Source | None
    tile_px_level0: int | None
    slide_mpp: float | None


def match_slides(slide_ids: Iterable[str], slides: Slides | None) -> dict[str, Source]:
    """Return the slide of each feature file that is named after exactly one."""
    sources = slides_by_id(slides)
    matcher = Matcher(sources)
    matches = {slide_id: matcher.candidates(slide_id) for slide_id in slide_ids}
    return {slide_id: sources[names[0]] for slide_id, names in matches.items() if len(names) == 1}


def place_tiles(
    found: SlideFeatures, hints: SlideHints, earlier: SlideRecord | None
) -> tuple[SlideRecord, Coords | None]:
    """Return the slide's record and its tiles' corners. `earlier` is what the store has of it."""
    record = _describe_slide(found, hints, earlier)
    if found.coords is None:
        return record, None
    unit, given_edge = found.geometry.unit, record.origin.get("given_tile_px_level0")
    given_edge, warnings = hints.tile_px_level0 or given_edge, []
    if unit == "px":
        scale, edge = found.geometry.coords_scale, found.geometry.edge
    elif unit == "um" and record.mpp:
        scale = 1 / record.mpp
        edge = found.geometry.edge and found.geometry.edge * scale
    elif unit == "stamp 1" and given_edge:
        scale, edge = given_edge / STAMP_1_TILE_PX, given_edge
    elif unit == "stamp 1" and record.mpp:
        edge = STAMP_1_DEFAULT_UM / record.mpp
        scale, warnings = edge / STAMP_1_TILE_PX, [_ASSUMED]
    else:
        warnings = [_UNKNOWN_UNIT] if unit == "unknown" else []
        return record.model_copy(update={"warnings": record.warnings + warnings}), None

    stated_edge = record.tile_px_level0 or (round(edge) if edge else None)
    if stated_edge and hints.tile_px_level0 not in (None, stated_edge):
        raise SlideError(
            f"{found.path} gives tiles of {stated_edge} px. Leave out --tile-px-level0."
        )
    coords = (found.coords * scale).round().astype(np.int64)
    if record.size and (coords >= record.size).any():
        remedy = f"Note that {_ASSUMED}" if warnings else "Check --slides and --slide-mpp"
        if unit == "stamp 1" and given_edge:
            remedy = "Check --tile-px-level0 and --slides"
        raise SlideError(f"The tiles of {found.path} lie outside their slide. {remedy}.")
    placed = {
        "has_coords": True,
        "tile_px_level0": stated_edge or given_edge,
        "warnings": record.warnings + warnings,
    }
    return record.model_copy(update=placed), coords


def _describe_slide(
    found: SlideFeatures, hints: SlideHints, earlier: SlideRecord | None
) -> SlideRecord:
    """Gather what the file, the slide, the flags and an earlier import of this file tell."""
    is_repeat = earlier is not None and earlier.origin.get("file") == str(found.path)
    known = earlier if earlier and is_repeat else SlideRecord(n_tiles=0)
    if found.provenance:
        record = found.provenance.slide
    else:
        origin = {
            "file": str(found.path),
            "stated": found.geometry.trident_attributes,
            "given_tile_px_level0": hints.tile_px_level0
            or known.origin.get("given_tile_px_level0"),
        }
        warnings = [_POSITIONS.format(found.position_columns)] if found.position_columns else []
        record = SlideRecord(
            n_tiles=0, size=found.geometry.slide_size, origin=origin, warnings=warnings
        )
    facts: dict[str, object] = {"n_tiles": found.rows.count, "has_coords": False}
    mpp = hints.slide_mpp
    if source := hints.source:
        with open_source(source) as slide:
            plane, stated = slide.plane, slide.stated
        size, fingerprint = (plane.width, plane.height), source.fingerprint()
        if other := _other_size(found, record, size):
            raise SlideError(f"{other}, but {source.location} has {_pixels(size)}. Check --slides.")
        if record.fingerprint and not is_same_content(record.fingerprint, fingerprint):
            raise SlideError(f"{source.location} is not the slide of {found.path}. Check --slides.")
        mpp = stated.known_mpp(source.table_mpp, hints.slide_mpp)
        facts |= {
            "path": source.location,
            "fingerprint": fingerprint,
            "size": size,
            "bounds": plane.bounds,
        }
    elif earlier and earlier.size and (other := _other_size(found, record, earlier.size)):
        raise SlideError(
            f"{other}, but the store's slide of that name has {_pixels(earlier.size)}. "
            "Rename the file, import it into another store, or give --replace."
        )
    elif known.path:
        facts |= {name: getattr(known, name) for name in ("path", "fingerprint", "size", "bounds")}
    return record.model_copy(update=facts | {"mpp": record.mpp or mpp or known.mpp})


def _other_size(found: SlideFeatures, record: SlideRecord, size: tuple[int, int]) -> str | None:
    """Say what slide the features were cut from, if it was not one of this size."""
    if stated := record.size:
        fits = stated == size
    elif stated := found.geometry.approximate_slide_size:
        fits = np.allclose(stated, size, rtol=_SIZE_TOLERANCE)
    else:
        return None
    return None if fits else f"{found.path} was cut from a slide of {_pixels(stated)}"


def _pixels(size: tuple[int, int]) -> str:
    return f"{size[0]:,} × {size[1]:,} pixels"
