"""Paint tiles' values into a frame. Tiles may overlap, and need not lie on a grid."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse
from scipy.spatial import KDTree

from wsimil.base.arrays import Floats
from wsimil.specs.geometry import Coords, Frame

_STRIP_ROWS = 256


def paint(frame: Frame, coords: Coords, edge: int, values: Floats) -> NDArray[np.float32]:
    """Return the mean value of the tiles over each pixel, and NaN where there is none."""
    first, past = frame.spans(coords, edge)
    picture = np.full((frame.height, frame.width), np.nan, np.float32)
    for top in range(0, frame.height, _STRIP_ROWS):
        strip = picture[top : top + _STRIP_ROWS]
        y0, y1 = ((corner[:, 1] - top).clip(0, len(strip)) for corner in (first, past))
        here = (y1 > y0) & (past[:, 0] > first[:, 0])
        if here.any():
            box = (first[here, 0], y0[here], past[here, 0], y1[here])
            total, count = (_sums(box, w, strip.shape) for w in (values[here], np.ones(here.sum())))
            np.divide(total, count, out=strip, where=count > 0.5, casting="same_kind")
    return picture


def _sums(box: tuple[Coords, ...], weights: Floats, shape: tuple[int, ...]) -> Floats:
    """Add up rectangles by marking their corners, in time that does not grow with their size."""
    x0, y0, x1, y1 = box
    corners = (np.r_[y0, y1, y0, y1], np.r_[x0, x1, x1, x0])
    signed = np.r_[weights, weights, -weights, -weights]
    marks = sparse.coo_array((signed, corners), (shape[0] + 1, shape[1] + 1)).toarray()
    return np.asarray(marks.cumsum(0).cumsum(1)[:-1, :-1])


def smoothed(picture: NDArray[np.float32], sigma_px: float) -> NDArray[np.float32]:
    """Blur within the tiled area only, so that glass neither dims a border nor takes colour."""
    if not sigma_px:
        return picture
    tiled = ~np.isnan(picture)

    def blur(values: NDArray[np.float32]) -> NDArray[np.float32]:
        for _ in range(3):  # three box blurs are nearly Gaussian, and as fast at any width
            values = ndimage.uniform_filter(values, 2 * round(sigma_px) + 1, mode="constant")
        return values

    total, weight = blur(np.nan_to_num(picture)), blur(tiled.astype(np.float32))
    return np.divide(total, weight, out=np.full_like(picture, np.nan), where=tiled)


def touching_groups(coords: Coords, edge: int) -> NDArray[np.int32]:
    """Return each tile's group. Tiles that overlap or touch, even at a corner, share one."""
    pairs = KDTree(coords).query_pairs(edge * 1.02, p=np.inf, output_type="ndarray")
    graph = sparse.coo_array((np.ones(len(pairs), bool), pairs.T), (len(coords), len(coords)))
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1])
