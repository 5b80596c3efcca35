"""Write all of one slide's drawings from its stored result."""

from collections.abc import Callable
from pathlib import Path

from wsimil.base.errors import InputError, suggestion
from wsimil.cohort.cohort import name_of
from wsimil.files.ownership import remove
from wsimil.files.writing import write_jpeg
from wsimil.heatmaps import overlay, pyramid, qupath, strongest
from wsimil.heatmaps.maps import Map
from wsimil.heatmaps.regions import find_regions
from wsimil.outputs import keys
from wsimil.outputs.drawings import MAP_FILES, DrawingRecord, asap_files
from wsimil.outputs.regions import REGION_COLUMNS, region_feature, region_row, write_features
from wsimil.outputs.results import SlideResult
from wsimil.outputs.tiles import read_placed_tiles
from wsimil.settings import Drawing
from wsimil.slides.picture import read_picture
from wsimil.slides.reader import SlideReader
from wsimil.tables import write_csv

_MAPS = ("score", "evidence", "attention")
_STRONGEST = 3
_PREVIEW_PX = 640


def checked_drawing(drawing: Drawing, outputs: list[str]) -> Drawing:
    """Refuse a map or a class that does not exist, and spell the class as the model does."""
    if drawing.map not in _MAPS and not drawing.map.removeprefix("concept_").isdigit():
        raise InputError(
            f"--map must be score, evidence, attention or a concept such as concept_1; got "
            f"'{drawing.map}'.{suggestion(drawing.map, _MAPS)}"
        )
    name = drawing.show_class and name_of(drawing.show_class, outputs, "--show-class")
    kind = "evidence" if len(outputs) == 1 and "map" not in drawing.given() else drawing.map
    return drawing.model_copy(update={"show_class": name, "map": kind})


def draw(
    folder: Path,
    result: SlideResult,
    slide: SlideReader | None,
    drawing: Drawing,
    *,
    tick: Callable[[], None] = lambda: None,
) -> None:
    """Write the drawings. Those that show tissue need the slide."""
    tiles = read_placed_tiles(folder, result, drawing)
    name = drawing.show_class or result.explained_output
    shown = Map.of(tiles, drawing.map, name)
    regions = find_regions(tiles, name, predicted=result.supports(name))
    origin = tiles.plane.origin(drawing)

    # The slide is read first, so that the old drawings stay whole if it cannot be.
    page, jpegs, examples = None, {}, []
    if slide:
        frame = overlay.frame_for(tiles.plane.scanned, slide.downsamples)
        tissue = read_picture(slide, frame, tick)[0]
        picture = overlay.blend(
            tissue, frame=frame, tiles=tiles, shown=shown, regions=regions, drawing=drawing
        )
        caption = f"{result.slide_id}: {_in_words(result, name)}. For research only."
        page = overlay.with_legend(
            picture, frame=frame, shown=shown, mpp=tiles.plane.mpp, caption=caption
        )
        picture.thumbnail((_PREVIEW_PX, _PREVIEW_PX))
        jpegs["preview.jpg"] = picture
        for side, sign in (("for", 1), ("against", -1)):
            evidence = sign * tiles.columns[f"evidence_{name}"]
            if rows := strongest.strongest_rows(evidence, _STRONGEST):
                jpegs[f"{side}.jpg"] = strongest.strip(slide, tiles, rows)
        if examples := strongest.find_examples(
            tiles, list(filter(result.supports, result.classes))
        ):
            jpegs["examples.jpg"] = strongest.example_strip(slide, tiles, examples)

    remove(folder / "drawing.json")
    qupath.write_tiles(folder / "tiles.geojson", tiles, shown, origin)
    write_features(folder / "regions.geojson", (region_feature(r, origin) for r in regions), origin)
    write_csv(folder / "regions.csv", REGION_COLUMNS, map(region_row, regions))
    pyramid.write_heatmap(folder / "heatmap.tif", tiles, shown, drawing.smoothing)
    for_asap = asap_files(folder) if drawing.asap else []
    if for_asap:
        pyramid.write_likelihood_map(folder / for_asap[0], tiles, shown, drawing.smoothing)
        pyramid.write_asap_xml(folder / for_asap[1], regions)
    if page:
        overlay.write_overlay(folder / "overlay.png", page, frame)
    for file, jpeg in jpegs.items():
        write_jpeg(folder / file, jpeg, quality=80)
    record = DrawingRecord(
        key=keys.drawing_key(result.key, drawing),
        title=shown.title,
        name=name,
        origin=origin,
        regions=regions,
        files=[*MAP_FILES, *for_asap],
        examples=examples,
    )
    record.write(folder, pictures=["overlay.png", *jpegs] if page else [])


def _in_words(result: SlideResult, name: str) -> str:
    value = result.probabilities[result.classes.index(name)]
    if len(result.classes) == 1:
        return f"predicted {name} {value:.4g}"
    return f"predicted {result.prediction}, p({name}) = {value:.2f}"
