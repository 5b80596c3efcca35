"""What a TIFF file's own tags say: why it does not open, and where its JPEG tiles lie."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import simplejpeg
import tifffile
from numpy.typing import NDArray

from wsimil.geometry import Pixels

# tifffile logs about each damaged tag. Our own message about the slide says it once.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_START, _END = b"\xff\xd8", b"\xff\xd9"
_CONVERT = "Convert it to a tiled, pyramidal TIFF, for example with `vips tiffsave`."
_COPY_AGAIN = "It is probably half copied: copy it again."


def why_unreadable(path: Path, reason: str) -> str:
    """Explain a file that OpenSlide refuses, which it mostly just calls unsupported."""
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        return f"{path} cannot be read: {error.strerror}. Check its rights."
    if not start:
        return f"{path.name} is empty. {_COPY_AGAIN}"
    if path.suffix.lower() == ".mrxs" and not (path.with_suffix("") / "Slidedat.ini").exists():
        return f"{path.name} needs its folder '{path.stem}' beside it. Copy that too."
    if start not in _TIFF_STARTS:
        return (
            f"{path.name} is not a slide that OpenSlide can read ({reason}). "
            "Copy it again, or export it as a tiled TIFF."
        )
    try:
        with tifffile.TiffFile(path) as tiff:
            if tiff.is_ome:
                return f"{path.name} is an OME-TIFF that OpenSlide cannot read. {_CONVERT}"
            if not tiff.pages.first.is_tiled:
                return f"{path.name} is a plain TIFF picture, without tiles. {_CONVERT}"
    except Exception:  # a cut file fails in tifffile in many ways, all with one meaning
        return f"{path.name} is a TIFF whose directory is missing. {_COPY_AGAIN}"
    return f"{path.name} is a damaged TIFF ({reason}). {_COPY_AGAIN}"


def why_cut_short(path: Path, vendor: str) -> str | None:
    """Explain a TIFF that opens, though its tiles lie past its end."""
    if vendor not in ("aperio", "generic-tiff", "philips", "leica", "ventana"):
        return None
    with tifffile.TiffFile(path) as tiff:
        page, size = tiff.pages.first, tiff.filehandle.size
        end = np.add(page.dataoffsets, page.databytecounts).max()
    return f"{path.name} ends before its last tile. {_COPY_AGAIN}" if end > size else None


@dataclass(frozen=True)
class JpegLevel:
    """A pyramid level that is stored as a grid of JPEG tiles."""

    tile_width: int
    tile_height: int
    offsets: NDArray[np.int64]
    """(rows, columns)"""
    lengths: NDArray[np.int64]
    """(rows, columns); zero where a tile is absent."""
    header: bytes

    @classmethod
    def find(cls, path: Path, size: tuple[int, int]) -> "JpegLevel | None":
        """Return the level of this size, if there is just one and it is plain 8-bit colour JPEG."""
        with tifffile.TiffFile(path) as tiff:
            pages = [page.aspage() for page in tiff.pages]
            pages = [p for p in pages if p.is_tiled and (p.imagewidth, p.imagelength) == size]
            if len(pages) != 1:
                return None
            page = pages[0]
            grid = (-(-size[1] // page.tilelength), -(-size[0] // page.tilewidth))
            layout = (page.compression, page.samplesperpixel, page.bitspersample, page.planarconfig)
            if (
                layout != (tifffile.COMPRESSION.JPEG, 3, 8, tifffile.PLANARCONFIG.CONTIG)
                or page.photometric not in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
                or page.tags.valueof("Orientation", 1) != 1
                or len(page.dataoffsets) != grid[0] * grid[1]
            ):
                return None
            # The TIFF's tag decides the colour coding. An Adobe marker passes it to the decoder.
            ycbcr = page.photometric == tifffile.PHOTOMETRIC.YCBCR
            adobe = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00" + bytes([ycbcr])
            shared = (page.jpegtables or b"").removeprefix(_START).removesuffix(_END)
            return cls(
                page.tilewidth,
                page.tilelength,
                np.array(page.dataoffsets, np.int64).reshape(grid),
                np.array(page.databytecounts, np.int64).reshape(grid),
                _START + adobe + shared,
            )

    def decode(self, stored: bytes) -> Pixels | None:
        """Decode one stored tile. Anything irregular, even a warning, gives None."""
        if not stored.startswith(_START):
            return None
        tile = np.empty((self.tile_height, self.tile_width, 3), np.uint8)
        try:
            decoded = simplejpeg.decode_jpeg(self.header + stored[2:], buffer=tile, strict=True)
        except ValueError:
            return None
        return tile if decoded.shape == tile.shape else None
