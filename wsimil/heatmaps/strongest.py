"""A slide's strongest tiles: which they are, and their pictures."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from wsimil.base.arrays import Floats
from wsimil.outputs.drawings import EXAMPLE_PX, Example
from wsimil.outputs.tiles import PlacedTiles
from wsimil.slides.picture import read_picture
from wsimil.slides.reader import SlideReader
from wsimil.specs.geometry import Box, Frame

_LARGEST_TILE_PX = 1024
_GAP_PX = 6


def strongest_rows(values: Floats, most: int) -> list[int]:
    """Return the rows with the highest values, of those above zero."""
    return [int(row) for row in np.argsort(-values, kind="stable")[:most] if values[row] > 0]


def tile_picture(
    slide: SlideReader, tiles: PlacedTiles, row: int, longest: int = _LARGEST_TILE_PX
) -> Image.Image:
    """Return a tile at full resolution, or reduced to `longest` pixels."""
    x, y = tiles.coords[row].tolist()
    frame = Frame.fitting(Box(x, y, tiles.edge, tiles.edge), longest)
    return Image.fromarray(read_picture(slide, frame)[0])


def strip(slide: SlideReader, tiles: PlacedTiles, rows: Sequence[int]) -> Image.Image:
    """Return some tiles side by side, at full resolution."""
    gap = ((0, 0), (0, _GAP_PX), (0, 0))
    pictures = (np.asarray(tile_picture(slide, tiles, row)) for row in rows)
    return Image.fromarray(np.hstack([np.pad(p, gap, constant_values=255) for p in pictures]))


def find_examples(tiles: PlacedTiles, names: Sequence[str]) -> list[Example]:
    """Return the tile with the most evidence for each of these outputs, and each concept's top."""
    columns = tiles.columns
    of_outputs = [
        Example(of=name, concept=False, row=row, strength=columns[f"score_{name}"][row])
        for name in names
        for row in strongest_rows(columns[f"evidence_{name}"], 1)
    ]
    of_concepts = [
        Example(of=name, concept=True, row=row, strength=shares[row] / shares.mean())
        for name, shares in columns.items()
        if name.startswith("concept_")
        for row in strongest_rows(shares, 1)
    ]
    return of_outputs + of_concepts


def example_strip(
    slide: SlideReader, tiles: PlacedTiles, examples: Sequence[Example]
) -> Image.Image:
    """Return the examples side by side, all of one size and without gaps."""
    pictures = (tile_picture(slide, tiles, each.row, EXAMPLE_PX) for each in examples)
    return Image.fromarray(np.hstack([np.asarray(p.resize((EXAMPLE_PX,) * 2)) for p in pictures]))
