"""Features and coordinates in other tools' files. Shapes are checked before values are read."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from wsimil.base import limits
from wsimil.base.errors import SlideError

_VALUES_AT_ONCE = 2**23
_MOST_POSITIONS = 4
_ROWS_TRIED = 64


class FeatureRows:
    """An array in a file, seen as (tiles, width). Axes of length 1, such as a batch's, are dropped.

    A single vector, as slide encoders write, is one row.
    """

    def __init__(self, path: Path, array: Any) -> None:
        self._path, self._array = path, array
        shape = tuple(array.shape or ())
        if 0 in shape:
            raise SlideError(f"{path} has no tiles. Check its slide's tissue mask, or remove it.")
        axes = [0, 1] if len(shape) == 2 else [i for i, length in enumerate(shape) if length > 1]
        if len(axes) not in (1, 2):
            raise SlideError(
                f"{path} holds an array of shape {shape}. Save one row of features for each tile."
            )
        self._tile_axis = axes[0] if len(axes) == 2 else None
        self.count: int = shape[axes[0]] if len(axes) == 2 else 1
        self._columns = range(shape[axes[-1]])
        self._stored_width = len(self._columns)
        if self.count > limits.TILES_A_SLIDE or self.width > limits.FEATURES_A_TILE:
            raise SlideError(
                f"{path} has shape {shape}, over the limit of {limits.TILES_A_SLIDE:,} tiles of "
                f"{limits.FEATURES_A_TILE:,} values. Extract fewer tiles, or narrower features."
            )
        if isinstance(array.dtype, np.dtype) and array.dtype.kind not in "fiu":
            raise SlideError(f"{path} holds {array.dtype}, not numbers. Extract it again.")

    @property
    def width(self) -> int:
        return len(self._columns)

    def drop_positions(self) -> int:
        """Leave out first or last columns that say where each tile is. Returns how many.

        They are up to four columns of whole numbers, beside fractional features, in which no two
        tiles are alike: a level, a column and a row, as Owkin has them, or x and y, or an index.
        """
        width, start = self.width, self.read(0, _ROWS_TRIED)
        is_whole = (start == start.round()).all(0)
        if width <= 2 * _MOST_POSITIONS or is_whole[_MOST_POSITIONS:-_MOST_POSITIONS].all():
            return 0
        if not (is_whole[0] or is_whole[-1]):
            return 0
        outer = [*range(_MOST_POSITIONS), *range(-1, -1 - _MOST_POSITIONS, -1)]
        ends = np.concatenate([block[:, outer] for block in self.blocks()])
        first, last = map(_count_positions, np.hsplit(ends, 2))
        self._columns = self._columns[first : width - last]
        return first + last

    def blocks(self) -> Iterator[NDArray[Any]]:
        """Yield the rows in order, a few megabytes at a time."""
        step = _VALUES_AT_ONCE // self.width
        return (self.read(start, start + step) for start in range(0, self.count, step))

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Return some consecutive rows."""
        index = [slice(None)] * len(self._array.shape)
        if self._tile_axis is not None:
            index[self._tile_axis] = slice(start, stop)
        try:
            block = self._array[tuple(index)]
        except OSError as error:
            raise SlideError(
                f"{self._path} is damaged ({error}). Copy or extract it again."
            ) from None
        if not isinstance(block, np.ndarray):  # a tensor, of a type that NumPy may lack
            block = block.float().numpy()
        rows = block.reshape(-1, self._stored_width)
        return np.asarray(rows[:, self._columns.start : self._columns.stop])


def _count_positions(columns: NDArray[Any]) -> int:
    is_whole = ((columns == columns.round()) & (columns >= 0) & np.isfinite(columns)).all(0)
    count = int(is_whole.cumprod().sum())
    while count and not columns[:, count - 1].any():  # a feature that is never active
        count -= 1
    places = columns[:, :count]
    if places.any(0).sum() < 2:
        is_index = count == 1 and len(places) > 2 and (np.diff(places[:, 0]) == 1).all()
        return int(is_index)
    return count if len(np.unique(places, axis=0)) == len(places) else 0


def load_tensor(path: Path) -> Any:
    """Map the one tensor of a .pt file into memory. No pickle is run."""
    import torch

    try:
        bag = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception:  # a truncated file and a refused pickle each fail in several ways
        bag = None
    if not isinstance(bag, torch.Tensor):
        raise SlideError(
            f"{path} is not a plain tensor: it is damaged, or a pickle, which wsimil does not run. "
            "Import the tool's .h5 files, or save the bag with numpy.save."
        )
    is_special = bag.is_complex() or bag.is_quantized or bag.is_meta or bag.dtype == torch.bool
    if is_special or bag.layout != torch.strided:
        raise SlideError(f"{path} is not a dense tensor of real numbers. Save it as float32.")
    return bag.detach()


def dataset(file: Any, name: str) -> Any:
    """Return a dataset of an .h5 file, unread."""
    node = file.get(name)
    if not isinstance(node, h5py.Dataset):
        raise ValueError(f"it has no dataset '{name}'")
    return node


def count_coords(coords: Any) -> int:
    """Return how many (x, y) pairs a dataset holds, without reading it."""
    shape = coords.shape or ()
    if shape[-1:] != (2,) or sum(n != 1 for n in shape[:-1]) > 1 or coords.dtype.kind not in "fiu":
        raise ValueError(f"its coordinates are {coords.dtype} of shape {shape}, not (x, y) pairs")
    count: int = coords.size // 2
    if count > limits.TILES_A_SLIDE:
        raise ValueError(
            f"it has {count:,} coordinates, over the limit of {limits.TILES_A_SLIDE:,} tiles"
        )
    return count


def read_coords(coords: Any) -> NDArray[np.float64]:
    """Read a dataset of coordinates as (N, 2)."""
    values = np.asarray(coords[()] if count_coords(coords) else [], np.float64).reshape(-1, 2)
    if not (abs(values) <= limits.SLIDE_EDGE_PX).all():
        raise ValueError("some of its coordinates lie outside any slide")
    return values
