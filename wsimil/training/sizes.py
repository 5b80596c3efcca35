"""The sizes that set the time and memory of training. A change needs a new `TRAINING_VERSION`."""

TILE_AXES = 128
"""The projection keeps this many leading components of the tiles."""
BAG_AXES = 64
"""It keeps this many more from the bags' means."""

TOP_TILES = 64
"""A short list has this many of the tiles that the network depends on most."""
WITNESS_TOP = 16
"""It also has this many of the witness filters' best matches."""
SAMPLED_TILES = 512
"""It has up to this many random tiles, which stand for all the others."""
DRAWN_TILES = 96
"""A training step sees this many of the random tiles."""
LIST_TILES = TOP_TILES + WITNESS_TOP + SAMPLED_TILES

ROUND_ENDS = (4, 12)
"""Short lists are made again after these epochs."""

WITNESS_BAGS_A_CLASS = 48
WITNESS_TILES = 1_000_000
WITNESS_COMPONENTS = 128
WITNESS_PROBES = 2000
"""The tiles of each class that are tried as its witness."""


def needs_short_lists(mean_tiles: float, width: int) -> bool:
    """Say whether a step on a whole bag would take over four times the values of one on a list."""
    listed = (TOP_TILES + WITNESS_TOP + DRAWN_TILES) * (TILE_AXES + BAG_AXES)
    return mean_tiles > LIST_TILES or mean_tiles * width > 4 * listed


def sampled_tiles(cases: int) -> int:
    """Return the size of the random sample. Very many cases get less, to bound the memory."""
    return max(DRAWN_TILES, min(SAMPLED_TILES, 2**20 // cases))


def last_epochs(epochs: int) -> list[int]:
    """Return the epoch at which each round ends."""
    return [*(end for end in ROUND_ENDS if end < epochs), epochs]
