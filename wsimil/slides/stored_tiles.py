"""A TIFF's pyramid level as the file stores it: a grid of compressed tiles."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
import tifffile
from numpy.typing import NDArray

from wsimil.specs.geometry import Pixels

_START, _END = b"\xff\xd8", b"\xff\xd9"


@dataclass(frozen=True, kw_only=True)
class StoredTiles:
    """Where a level's tiles lie in the file, and how to decode one."""

    is_jpeg: bool
    tile_width: int
    tile_height: int
    offsets: NDArray[np.int64]
    """(rows, columns)"""
    lengths: NDArray[np.int64]
    """(rows, columns); zero where a tile is absent."""
    decode: Callable[[bytes], Pixels | None]
    """Anything irregular, even a decoder's warning, gives None."""

    @classmethod
    def find(cls, path: Path, size: tuple[int, int]) -> "StoredTiles | None":
        """Return the level of this size, if there is just one and it is plain 8-bit colour."""
        with tifffile.TiffFile(path) as tiff:
            pages = [page.aspage() for page in tiff.pages]
            pages = [p for p in pages if p.is_tiled and (p.imagewidth, p.imagelength) == size]
            return cls.of(pages[0]) if len(pages) == 1 else None

    @classmethod
    def of(cls, page: tifffile.TiffPage) -> "StoredTiles | None":
        """Return a tiled page's tiles, if it is plain 8-bit colour."""
        size = (page.imagewidth, page.imagelength)
        grid = (-(-size[1] // page.tilelength), -(-size[0] // page.tilewidth))
        layout = (page.samplesperpixel, page.bitspersample, page.planarconfig)
        if (
            layout != (3, 8, tifffile.PLANARCONFIG.CONTIG)
            or page.photometric not in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
            or page.tags.valueof("Orientation", 1) != 1
            or len(page.dataoffsets) != grid[0] * grid[1]
        ):
            return None
        shape = (page.tilelength, page.tilewidth, 3)
        if is_jpeg := page.compression == tifffile.COMPRESSION.JPEG:
            decode = partial(_decode_jpeg, jpeg_header(page), shape)
        else:
            decode = partial(_decode_other, page.decode, shape)
        return cls(
            is_jpeg=is_jpeg,
            tile_width=page.tilewidth,
            tile_height=page.tilelength,
            offsets=np.array(page.dataoffsets, np.int64).reshape(grid),
            lengths=np.array(page.databytecounts, np.int64).reshape(grid),
            decode=decode,
        )

    def span(self, row: int, column: int) -> tuple[int, int]:
        """Return a tile's offset and length in the file. An absurd length counts as absent."""
        length = int(self.lengths[row, column])
        plausible = length <= 16 * self.tile_width * self.tile_height + 4096
        return (int(self.offsets[row, column]), length) if plausible else (0, 0)


def jpeg_header(page: tifffile.TiffPage) -> bytes:
    """Return what replaces the first two bytes of a page's JPEG tiles, to make each a whole JPEG.

    An Adobe marker passes the TIFF's colour coding to the decoder. A tile's own JFIF marker
    overrides it, and rightly: QuPath tags such tiles as RGB.
    """
    ycbcr = page.photometric == tifffile.PHOTOMETRIC.YCBCR
    adobe = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00" + bytes([ycbcr])
    return _START + adobe + (page.jpegtables or b"").removeprefix(_START).removesuffix(_END)


def _decode_jpeg(header: bytes, shape: tuple[int, int, int], stored: bytes) -> Pixels | None:
    if not stored.startswith(_START):
        return None
    tile = np.empty(shape, np.uint8)
    try:
        decoded = simplejpeg.decode_jpeg(header + stored[2:], buffer=tile, strict=True)
    except ValueError:
        return None
    return tile if decoded.shape == shape else None


def _decode_other(decode: Any, shape: tuple[int, int, int], stored: bytes) -> Pixels | None:
    try:
        tile: Pixels = decode(stored, 0)[0][0]
    except Exception:  # each codec has errors of its own
        return None
    return tile if tile.shape == shape and tile.dtype == np.uint8 else None
