"""Write all of one slide's drawings from its stored result."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from wsimil.errors import SlideError
from wsimil.files import Record, atomic, digest, write_json
from wsimil.geometry import Box, Frame
from wsimil.heatmaps import overlay, pyramid, qupath
from wsimil.heatmaps.maps import Map
from wsimil.heatmaps.regions import Region, find_regions
from wsimil.heatmaps.results import Placed, SlideResult, Tiles
from wsimil.settings import Drawing
from wsimil.slides.slide import Slide
from wsimil.tables import write_csv

_FILES = ("tiles.geojson", "regions.geojson", "regions.csv", "heatmap.tif")
_PICTURES = ("overlay.png", "preview.jpg", "for.jpg", "against.jpg")
_ASAP = ("_likelihood_map.tif", ".xml")
_STRONGEST = 3
_PREVIEW_PX = 640
_LARGEST_TILE_PX = 1024


class Drawn(Record):
    """`drawing.json`: what a slide's drawings show. It is written last."""

    key: str
    title: str
    name: str
    origin: tuple[int, int]
    regions: list[Region]
    files: list[str]

    @classmethod
    def read(cls, folder: Path) -> "Drawn | None":
        """Return a slide's record, if it has been drawn."""
        with suppress(FileNotFoundError, ValueError):
            return cls.model_validate_json((folder / "drawing.json").read_bytes())
        return None


def is_drawn(folder: Path, result: SlideResult, how: Drawing) -> bool:
    """Say whether all drawings, the overlay among them, are there as asked."""
    drawn = Drawn.read(folder)
    if not drawn or drawn.key != digest(result.key, how.model_dump()):
        return False
    return all((folder / name).exists() for name in (*drawn.files, "overlay.png"))


def erase(folder: Path) -> None:
    """Remove a slide's drawings, so that none outlives the result that it shows."""
    for name in ("drawing.json", *_FILES, *_PICTURES, *(folder.name + end for end in _ASAP)):
        (folder / name).unlink(missing_ok=True)


def place(folder: Path, result: SlideResult) -> Placed:
    """Read a slide's tiles, and make sure that they can lie on the plane."""
    tiles, plane = Tiles.read(folder, result), result.plane
    if tiles.coords is None or tiles.edge is None or plane is None:
        raise SlideError("it has no coordinates, tile size or slide, so it cannot be drawn.")
    if (tiles.coords >= (plane.width, plane.height)).any():
        raise SlideError("its tiles lie outside the slide's file. Check that it is the right one.")
    return Placed(tiles.coords, tiles.edge, tiles.columns, plane)


def draw(
    folder: Path, result: SlideResult, slide: Slide | None, how: Drawing, tick: Callable[[], None]
) -> None:
    """Write the drawings. Those that show tissue need the slide."""
    tiles = place(folder, result)
    name = how.show_class or result.usual_class
    shown = Map.of(tiles.columns, how.map, name)
    regions = find_regions(tiles, name, called=result.prediction == name)
    origin = tiles.plane.origin(how)
    erase(folder)
    qupath.write_tiles(folder / "tiles.geojson", tiles, shown, origin)
    features = (qupath.region_feature(region, origin) for region in regions)
    qupath.write_features(folder / "regions.geojson", features, origin)
    write_csv(folder / "regions.csv", REGION_COLUMNS, map(region_row, regions))
    pyramid.write_heatmap(folder / "heatmap.tif", tiles, shown, how.smoothing)
    asap = [folder.name + end for end in _ASAP] if how.asap else []
    if asap:
        pyramid.write_likelihood_map(folder / asap[0], tiles, shown, how.smoothing)
        pyramid.write_asap_xml(folder / asap[1], regions)
    if slide:
        frame = overlay.frame_for(tiles.plane.scanned, slide.downsamples)
        picture = overlay.blend(slide.picture(frame, tick)[0], frame, tiles, shown, regions, how)
        p = f"p({name}) = {result.probabilities[result.classes.index(name)]:.2f}"
        caption = f"{result.slide_id}: predicted {result.prediction}, {p}. For research only."
        overlay.write_overlay(
            folder / "overlay.png", picture, frame, shown, tiles.plane.mpp, caption
        )
        picture.thumbnail((_PREVIEW_PX, _PREVIEW_PX))
        _save(folder / "preview.jpg", picture)
        for side, sign in (("for", 1), ("against", -1)):
            if strip := _strongest(slide, tiles, sign * tiles.columns[f"evidence_{name}"]):
                _save(folder / f"{side}.jpg", strip)
    key = digest(result.key, how.model_dump())
    files = [*_FILES, *asap]
    drawn = Drawn(
        key=key, title=shown.title, name=name, origin=origin, regions=regions, files=files
    )
    write_json(folder / "drawing.json", drawn.model_dump(mode="json"))


REGION_COLUMNS = (
    *("rank", "class", "x", "y", "width", "height"),
    *("area_mm2", "evidence_share", "top_score", "n_tiles"),
)


def region_row(region: Region) -> dict[str, object]:
    """Describe a region, with its box in level-0 pixels."""
    x0, y0, x1, y1 = map(int, region.shape.bounds)
    fields = {k: round(v, 5) if isinstance(v, float) else v for k, v in region.model_dump().items()}
    return fields | {"class": region.name} | Box(x0, y0, x1 - x0, y1 - y0)._asdict()


def _save(path: Path, picture: Image.Image) -> None:
    with atomic(path) as part:
        picture.save(part, quality=80)


def _strongest(slide: Slide, tiles: Placed, evidence: np.ndarray) -> Image.Image | None:
    """Return the tiles with the most positive evidence, side by side, at full resolution."""
    rows = [row for row in np.argsort(-evidence, kind="stable")[:_STRONGEST] if evidence[row] > 0]
    pictures = []
    for x, y in tiles.coords[rows].tolist():
        frame = Frame.fitting(Box(x, y, tiles.edge, tiles.edge), _LARGEST_TILE_PX)
        pictures.append(
            np.pad(slide.picture(frame)[0], ((0, 0), (0, 6), (0, 0)), constant_values=255)
        )
    return Image.fromarray(np.hstack(pictures)) if pictures else None
