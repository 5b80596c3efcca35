import numpy as np
import pytest

from wsimil.settings import Tiling
from wsimil.specs.geometry import Box, Frame, coarsest_level, lay_grid, tile_edge


def test_a_tile_has_one_physical_size():
    assert [tile_edge(Tiling(), mpp) for mpp in (0.5, 0.25, 0.2525, 0.499)] == [256, 512, 507, 257]


def test_a_level_that_is_nearly_fine_enough_is_taken():
    assert [coarsest_level([1, 4.006, 16.1], want) for want in (0.9, 2, 4, 15)] == [0, 0, 1, 1]


def test_a_grid_begins_at_its_box():
    assert lay_grid(Box(10, 20, 101, 50), 50).tolist() == [[10, 20], [60, 20], [110, 20]]


@pytest.mark.parametrize("seed", range(20))
def test_a_frame_covers_its_box_and_does_not_drift(seed):
    box = Box(*np.random.default_rng(seed).integers(1, 200_000, 4).tolist())
    frame = Frame.fitting(box, 2000)
    corner = (box.x + box.width, box.y + box.height)
    spare = (frame.width, frame.height) - frame.from_level0(corner)
    assert ((spare > -1e-6) & (spare < 1)).all()
    assert frame.to_level0(frame.from_level0(corner)) == pytest.approx(corner)
