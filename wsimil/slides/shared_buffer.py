"""Memory that a process shares with its child.

It has no entry in /dev/shm, which is small in containers. The system frees it when both processes
have ended, however they end.
"""

import mmap
import os
import sys
import tempfile
import uuid

from wsimil.base import limits

_BYTES = 3 * limits.TILE_READ_PX**2
"""Room for the largest tile. Only the pages that are written to take memory."""


def create_buffer() -> str:
    """Return the handle of a new buffer: a name on Windows, and else a file descriptor."""
    if sys.platform == "win32":
        return f"wsimil-{uuid.uuid4().hex}"
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("wsimil-tiles")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, _BYTES)
    return str(descriptor)


def descriptors(handle: str) -> list[int]:
    """Return the file descriptors that the child must inherit."""
    return [] if sys.platform == "win32" else [int(handle)]


def map_buffer(handle: str) -> mmap.mmap:
    """Map a buffer into this process, and close its descriptor."""
    if sys.platform == "win32":
        return mmap.mmap(-1, _BYTES, tagname=handle)
    try:
        return mmap.mmap(int(handle), _BYTES)
    finally:
        os.close(int(handle))
