"""File locks that the system releases when their holder dies."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock as FileLock
from filelock import Timeout as Timeout

from wsimil.base.errors import InputError

_KERNEL_ENOTSUPP = 524  # some network file systems return this, and `errno` has no name for it
_UNSUPPORTED = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, _KERNEL_ENOTSUPP}


def file_lock(path: Path, *, timeout: float = -1) -> FileLock:
    """Return a lock. Taking it waits `timeout` seconds, by default for ever, then raises `Timeout`.

    A file system without `flock` is refused. filelock would use a marker file there, which a
    killed run leaves behind, and which then blocks every later run.
    """
    return _SystemLock(path, timeout=timeout, fallback_to_soft=False)


@contextmanager
def locked_file(path: Path) -> Iterator[BinaryIO]:
    """Open a file for appending, one process at a time. NFS would otherwise lose some appends."""
    with path.open("ab") as file:
        if sys.platform != "win32":
            import fcntl

            with _supported(path):
                fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0, os.SEEK_END)
        yield file


class _SystemLock(FileLock):
    def acquire(self, *args: Any, **kwargs: Any) -> Any:
        with _supported(Path(self.lock_file)):
            return super().acquire(*args, **kwargs)


@contextmanager
def _supported(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        raise InputError(
            f"{path.parent} is on a file system that does not support file "
            f"locks (flock: {error.strerror}). Use a folder on another file system, or ask "
            "your administrator to enable them: Lustre needs the mount option `flock`."
        ) from None
