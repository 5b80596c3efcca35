"""The tissue that a pack holds of one slide: an overview, and fields at full resolution."""

import io
import math
from dataclasses import dataclass

import numpy as np
import shapely
from PIL import Image
from scipy.cluster.vq import kmeans

from wsimil.outputs.regions import Region
from wsimil.slides.picture import read_picture
from wsimil.specs.geometry import Box, Frame
from wsimil.viewer.opened import OpenResult

_OVERVIEW_PX = 4096
_FIELD_PX = 1536
_QUALITIES = (65, 45, 25, 10)
_BYTES_A_PIXEL = 0.16
"""About what H&E takes at the best of these qualities."""
_SAMPLE_FIELDS = 8


@dataclass(frozen=True, kw_only=True)
class Picture:
    """A WebP file, and the part of the slide that it shows."""

    box: tuple[float, float, float, float]
    downsample: float
    data: bytes


def overview(opened: OpenResult, most_bytes: float) -> Picture:
    """Return the whole slide, as finely as fits."""
    scanned, tiles = opened.tiles.plane.scanned, opened.tiles
    tissue = min(len(tiles.coords) * tiles.edge**2, scanned.width * scanned.height)
    downsample = math.sqrt(tissue * _BYTES_A_PIXEL / most_bytes)
    frame = Frame.fitting(scanned, _OVERVIEW_PX)
    frame = Frame.covering(scanned, max(frame.downsample, downsample))
    return _encoded(opened, frame, most_bytes, _QUALITIES[:2])


def fields(opened: OpenResult, boxes: list[Box], most_bytes: float) -> list[Picture]:
    """Return some boxes at full resolution. Quality gives way first, and only then resolution."""
    pictures, areas = [], [box.width * box.height for box in boxes]
    for at, box in enumerate(boxes):
        share = most_bytes * areas[at] / sum(areas[at:])
        pictures.append(_encoded(opened, Frame.fitting(box, _FIELD_PX), share, _QUALITIES))
        most_bytes -= len(pictures[-1].data)
    return pictures


def result_boxes(opened: OpenResult, most_bytes: float) -> list[Box]:
    """Return the regions and the strongest tiles. A large region gives its strongest part."""
    tiles = [opened.tile_box(row) for rows in opened.strongest.values() for row in rows]
    left = most_bytes / _BYTES_A_PIXEL - len(tiles) * opened.tiles.edge**2 / 2
    regions, boxes = list(opened.regions.values()), []
    for at, region in enumerate(reversed(regions)):  # what small ones leave goes to the first
        edge = math.sqrt(max(0, left) / (len(regions) - at))
        boxes.append(_around(opened, region, max(opened.tiles.edge, min(int(edge), _FIELD_PX))))
        left -= boxes[-1].width * boxes[-1].height
    for tile in tiles:
        if not any(_as_shape(box).covers(_as_shape(tile)) for box in boxes):
            boxes.append(tile)
    return boxes


def sample_boxes(opened: OpenResult, most_bytes: float) -> list[Box]:
    """Return fields that are spread over the tissue, and that owe nothing to the model."""
    centres = opened.tiles.coords + opened.tiles.edge / 2
    count = min(_SAMPLE_FIELDS, len(centres))
    parts = kmeans(centres, count, iter=1, rng=np.random.default_rng(0))[0]
    rows = [int(np.hypot(*(centres - middle).T).argmin()) for middle in parts]
    edge = min(int(math.sqrt(most_bytes / _BYTES_A_PIXEL / len(rows))), _FIELD_PX)
    corners = (centres[list(dict.fromkeys(rows))] - edge / 2).clip(0).astype(int).tolist()
    return [Box(x, y, edge, edge) for x, y in corners]


def _as_shape(box: Box) -> shapely.Polygon:
    return shapely.box(box.x, box.y, box.x + box.width, box.y + box.height)


def _around(opened: OpenResult, region: Region, longest: int) -> Box:
    tiles, bounds = opened.tiles, np.array(region.shape.bounds)
    first, past = (bounds[:2] - tiles.edge / 4).clip(0), bounds[2:] + tiles.edge / 4
    centres = tiles.coords + tiles.edge / 2
    near = shapely.dwithin(region.shape, shapely.points(centres), tiles.edge / 2)
    strongest = centres[np.where(near, opened.maps["evidence"].values, -np.inf).argmax()]
    size = np.minimum(past - first, longest)
    corner = (strongest - size / 2).clip(first, past - size)
    return Box(*corner.astype(int).tolist(), *size.astype(int).tolist())


def _encoded(
    opened: OpenResult, frame: Frame, most_bytes: float, qualities: tuple[int, ...]
) -> Picture:
    whole = picture = Image.fromarray(read_picture(opened.slide, frame)[0])
    box = (frame.x, frame.y, frame.width * frame.downsample, frame.height * frame.downsample)
    while True:
        for quality in qualities:
            picture.save(data := io.BytesIO(), "webp", quality=quality, method=2)
            if data.tell() <= most_bytes or min(picture.size) == 1:
                return Picture(box=box, downsample=box[2] / picture.width, data=data.getvalue())
        shrink, qualities = 0.95 * math.sqrt(max(0, most_bytes) / data.tell()), qualities[-1:]
        width, height = (max(1, int(edge * shrink)) for edge in picture.size)
        picture = whole.resize((width, height), Image.Resampling.LANCZOS)
