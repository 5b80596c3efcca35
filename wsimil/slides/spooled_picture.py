"""A PNG or JPEG, decoded into a temporary file so that its size does not set the memory needed."""

import io
import mmap
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin

from wsimil.base.errors import SlideError
from wsimil.specs.geometry import Box, Pixels

_SMALL_BYTES = 64 * 2**20
_large = threading.Lock()
"""A process decodes one large picture at a time, however many threads have one open."""


def open_picture(file: BinaryIO) -> ImageFile.ImageFile:
    """Open a picture by its content. `Image.open` would apply a lower limit on size than ours."""
    is_png = file.read(4) == b"\x89PNG"
    file.seek(0)
    return PngImagePlugin.PngImageFile(file) if is_png else JpegImagePlugin.JpegImageFile(file)


class SpooledPicture:
    """The pixels of an RGB, RGBA or palette picture. One thread uses it at a time."""

    def __init__(self, path: Path) -> None:
        with ExitStack() as on_error, _Input(path) as source:
            picture = open_picture(source)
            self._width, self._depth = picture.width, 1 if picture.mode == "P" else 4
            size = picture.width * picture.height * self._depth
            with _large if size > _SMALL_BYTES else nullcontext():
                self._file = on_error.enter_context(_empty_file(size, path.name))
                self._decode(picture, source, size)
            self._mode = "RGBA" if picture.has_transparency_data else "RGB"
            self._template = picture.crop((0, 0, 1, 1))
            """Has the palette and the transparent colour."""
            picture.close()
            on_error.pop_all()

    def _decode(self, picture: ImageFile.ImageFile, source: "_Input", size: int) -> None:
        """Let Pillow decode into the mapped file. It keeps RGB in four bytes too."""
        mapped = mmap.mmap(self._file.fileno(), size)
        self._layout = "RGBX" if picture.mode == "RGB" else picture.mode
        self._stored_mode = picture.mode
        if sys.platform != "win32":  # which trims a process's mapped pages by itself
            source.on_read = lambda: mapped.madvise(mmap.MADV_DONTNEED)
        values = np.frombuffer(mapped, np.uint8)
        target = Image.frombuffer(self._layout, picture.size, values, "raw", self._layout, 0, 1)
        picture.im = target.im
        picture.load()

    def read(self, box: Box) -> Pixels:
        """Return a part of the picture, as RGB or RGBA."""
        rows = []
        for y in range(box.y, box.y + box.height):
            self._file.seek((y * self._width + box.x) * self._depth)
            rows.append(self._file.read(box.width * self._depth))
        part = Image.frombytes(self._stored_mode, box[2:], b"".join(rows), "raw", self._layout)
        part.info = self._template.info
        if self._template.palette:
            part.putpalette(self._template.palette)
        return np.asarray(part.convert(self._mode))

    def close(self) -> None:
        """Delete the temporary file."""
        self._file.close()


class _Input(io.FileIO):
    """A file that tells when Pillow has decoded a block of it, and comes for the next."""

    on_read: Callable[[], None] | None = None

    def read(self, size: int | None = -1, /) -> bytes:
        if self.on_read:
            self.on_read()
        return super().read(size)


def _empty_file(size: int, name: str) -> BinaryIO:
    """Write every byte, since a full disk would crash a process that writes to a mapping."""
    try:
        with ExitStack() as on_error:
            file = on_error.enter_context(tempfile.TemporaryFile(prefix="wsimil-", buffering=0))
            while file.tell() < size:
                file.write(bytes(min(2**22, size - file.tell())))
            on_error.pop_all()
    except OSError as error:
        raise SlideError(
            f"{name} cannot be decoded into {tempfile.gettempdir()}: {error.strerror}. "
            f"Set TMPDIR to a folder with room for {size / 1e6:,.0f} MB for each core."
        ) from None
    return file
