"""Files for torch and h5py to write to, so that a full disk is an ordinary `OSError`."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5py

from wsimil.files.writing import atomic


class _DeferredErrorFile(io.FileIO):
    """Keeps the first write error for later.

    When a write fails, torch and HDF5 raise errors that hide the cause, and HDF5 then cannot close
    the file.
    """

    error: OSError | None = None

    def write(self, data: Any, /) -> int:
        view = memoryview(data).cast("B")
        written = 0
        try:
            while written < len(view) and not self.error:
                written += super().write(view[written:])
        except OSError as error:
            self.error = error
        return len(view)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0


class SlideFiles(ExitStack):
    """One slide's files. They get their final names only once all of them are written."""

    @contextmanager
    def binary(self, path: Path) -> Iterator[io.FileIO]:
        """Yield a file to write bytes to."""
        with _DeferredErrorFile(self.enter_context(atomic(path)), "w+") as file:
            try:
                yield file
            finally:
                if file.error:
                    raise file.error

    @contextmanager
    def h5(self, path: Path) -> Iterator[Any]:
        """Yield a new HDF5 file."""
        with self.binary(path) as raw, h5py.File(raw, "w") as file:
            yield file
