"""What the user must know after an import: assumptions, mixed tile sizes, and missing geometry."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from wsimil.base.errors import counted, some
from wsimil.specs.recipe import EncoderSpec
from wsimil.store.records import SlideRecord
from wsimil.store.store import Store

_SAME_SIZE = 1.1
"""Scanners of one nominal magnification differ by a few percent."""

_Records = Mapping[str, SlideRecord]


def import_warnings(store: Store, imported: Collection[str], encoder: EncoderSpec) -> list[str]:
    """Return the warnings about the `imported` slides, also as compared with the store's others."""
    records = {slide_id: record for slide_id in store.ids() if (record := store.slide(slide_id))}
    new = {slide_id: records[slide_id] for slide_id in imported if slide_id in records}
    if not new:
        return []
    return [*slide_warnings(new), *_mixed_sizes(records, encoder), *_missing(new, encoder)]


def slide_warnings(records: _Records) -> list[str]:
    """Return each warning in the slides' records once, with the slides that have it."""
    slides = defaultdict(list)
    for slide_id, record in records.items():
        for warning in record.warnings:
            slides[warning].append(slide_id)
    return [f"{some(ids)}: {warning}." for warning, ids in slides.items()]


def _mixed_sizes(records: _Records, encoder: EncoderSpec) -> Iterator[str]:
    edges = {name: r.tile_px_level0 for name, r in records.items() if r.tile_px_level0}
    microns = {name: edge * mpp for name, edge in edges.items() if (mpp := records[name].mpp)}
    if sizes := _differing(microns, "µm"):
        yield (
            f"The tiles in this store differ in physical size: {sizes}. A model can learn the "
            "size instead of the label. Extract the features again at one size."
        )
    elif len(microns) < len(edges) and not encoder.tiles and (sizes := _differing(edges, "px")):
        yield (
            f"The tiles in this store differ in their edge at level 0: {sizes}. Unless the slides' "
            "resolutions make up for that, they differ in physical size. Import with --slides."
        )


def _differing(sizes: Mapping[str, float], unit: str) -> str | None:
    """List the sizes with their slides, unless all are about equal."""
    groups: list[list[str]] = []
    for name in sorted(sizes, key=sizes.__getitem__):
        if not groups or sizes[name] > sizes[groups[-1][0]] * _SAME_SIZE:
            groups.append([])
        groups[-1].append(name)
    if len(groups) < 2:
        return None
    described = []
    for group in groups:
        span = " to ".join(dict.fromkeys(f"{sizes[group[end]]:.0f}" for end in (0, -1)))
        described.append(f"{span} {unit} ({some(group, 3)})")
    return "; ".join(described)


def _missing(records: _Records, encoder: EncoderSpec) -> Iterator[str]:
    placed = {name: record for name, record in records.items() if record.has_coords}
    vectors = [name for name, r in records.items() if name not in placed and r.n_tiles == 1]
    without_overlays = {
        "one feature vector for the whole slide": vectors,
        "no coordinates in pixels (STAMP's need --slides or --slide-mpp)": sorted(
            records.keys() - placed.keys() - set(vectors)
        ),
        "no tile size (add CLAM's patches folder, or --tile-px-level0)": [
            name for name, record in placed.items() if not record.tile_px_level0
        ],
        "no slide file (see --slides)": [name for name, r in placed.items() if not r.path],
    }
    for what, names in without_overlays.items():
        if names:
            slides = counted(f"Slides with {what}", names)
            yield f"{slides} They train and predict, without overlays."
    unsized = [name for name, r in placed.items() if not (r.mpp and r.tile_px_level0)]
    if unsized and not encoder.tiles:
        slides = counted("Slides whose tiles have no known size in µm", unsized)
        yield (
            f"{slides} To check that they match other slides' tiles, wsimil needs their edge, "
            "and --slides or --slide-mpp."
        )
