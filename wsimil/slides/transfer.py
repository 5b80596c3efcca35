"""List and download remote files through fsspec. No error from here holds a URL's secret."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from urllib.parse import quote, unquote

import aiohttp
import fsspec

from wsimil.base.errors import SlideError
from wsimil.base.extras import import_extra
from wsimil.slides.index_page import listed_names
from wsimil.slides.urls import is_http, without_secrets

# Its debug messages quote whole URLs.
logging.getLogger("fsspec").setLevel(logging.INFO)

_T = TypeVar("_T")
_LIBRARIES = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gs"), "gcs": ("gcsfs", "gs")}
_VERSION_KEYS = ("ETag", "etag", "generation", "Last-Modified", "LastModified", "mtime", "created")
_MOST_BLOCK, _LEAST_BLOCK = 2**25, 2**14
_PAUSES = (0, 0.1, 0.5, 1, 2, 5, 10)
"""Seconds before each new try, while none brings any progress."""
_SILENT_SECONDS = 45
_MOST_DEPTH = 16
_NOT_FOUND = "it was not found. Check the URL."
_DENIED = "Check your credentials, or whether a signed URL has expired."


@dataclass(frozen=True, kw_only=True)
class RemoteFile:
    """What a server says of a file."""

    url: str = field(repr=False)
    size: int | None
    version: str
    """Changes with the content, if the server tells."""
    is_folder: bool = False


def file_system(url: str) -> Any:
    """Return the file system for a URL. A bucket's finds its credentials in its own way."""
    scheme = url.partition(":")[0]
    if is_http(url):
        return _web()
    try:
        fsspec.get_filesystem_class(scheme)
    except ImportError:
        library, extra = _LIBRARIES[scheme]
        import_extra(library, extra=extra, needed_by=f"A slide at {scheme}://")
    return fsspec.filesystem(scheme, use_listings_cache=False)


@cache
def _web() -> Any:
    timeout = aiohttp.ClientTimeout(sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
    # Apache compresses text, and would then count sizes and ranges in compressed bytes.
    options = {"timeout": timeout, "trust_env": True, "headers": {"Accept-Encoding": "identity"}}
    # A signature holds only for the URL as it was encoded.
    return fsspec.filesystem("https", encoded=True, client_kwargs=options)


def _address(url: str) -> str:
    """Encode what a person has left unencoded in a web address, such as a space."""
    return quote(url, safe="%/:?#[]@!$&'()*+,;=") if is_http(url) else url


def describe(url: str) -> RemoteFile:
    """Ask for a file's size and version."""
    system = file_system(url)
    return _described(url, _retried(url, lambda: system.info(_address(url))))


def describe_if_there(url: str) -> RemoteFile | None:
    """Ask for a file that a listing may hide, or that need not exist."""
    with suppress(_NotFoundError):
        found = describe(url)
        return None if found.is_folder else found
    return None


def read_start(url: str, size: int) -> bytes:
    """Return at most the first `size` bytes of a file."""

    def read() -> bytes:
        with _stream(url) as remote:
            blocks = [remote.read(size)]
            while blocks[-1] and (left := size - sum(map(len, blocks))):
                blocks.append(remote.read(left))
        return b"".join(blocks)

    return _retried(url, read)


def _stream(url: str) -> Any:
    streamed = {"block_size": 0} if is_http(url) else {}
    return file_system(url).open(_address(url), "rb", **streamed)


def _described(url: str, info: dict[str, Any]) -> RemoteFile:
    return RemoteFile(
        url=url,
        size=info.get("size"),
        version=str(next((info[key] for key in _VERSION_KEYS if info.get(key)), "")),
        is_folder=info.get("type") == "directory" or info.get("mimetype") == "text/html",
    )


def list_files(folder: str, enter: Callable[[str], bool]) -> dict[str, RemoteFile]:
    """Return the files under a folder, by their paths in it. A web server must have index pages.

    A folder whose name `enter` refuses is listed itself, instead of its files.
    """
    return dict(sorted(_walk(folder.rstrip("/"), enter, _MOST_DEPTH), key=lambda item: item[0]))


def _walk(
    folder: str, enter: Callable[[str], bool], depth: int
) -> Iterator[tuple[str, RemoteFile]]:
    for part, info in _retried(folder, lambda: _entries(folder)):
        name = unquote(part) if is_http(folder) else part
        if name in ("", ".", "..") or re.search(r"[/\\\0]", name):
            continue  # it would lead out of the copy's folder
        found = _described(f"{folder}/{part}", info)
        if found.is_folder and depth and enter(name):
            inside = _walk(found.url, enter, depth - 1)
            yield from ((f"{name}/{path}", file) for path, file in inside)
        else:
            yield name, found


def _entries(folder: str) -> list[tuple[str, dict[str, Any]]]:
    """Return the last part of each entry's URL, and what the listing says of it."""
    system, base = file_system(folder), f"{_address(folder)}/"
    if is_http(folder):  # fsspec's own listing cuts names at an apostrophe, and keeps "&amp;"
        names = listed_names(system.cat_file(base).decode(errors="replace"), base)
        return [
            (n.rstrip("/"), {"type": "directory" if n.endswith("/") else "file"}) for n in names
        ]
    prefix = f"{system._strip_protocol(folder)}/"
    listed = system.ls(base, detail=True)
    return [(info["name"].removeprefix(prefix).rstrip("/"), info) for info in listed]


def download(file: RemoteFile, to: Path, tick: Callable[[], None]) -> None:
    """Download a file in blocks, so that a broken connection costs one block."""
    to.parent.mkdir(parents=True, exist_ok=True)
    with to.open("wb") as out:
        transfer = _Transfer(file, out, tick)
        while not _retried(file.url, transfer.step, tick):
            tick()


class _NotFoundError(SlideError):
    """The server has no such file."""


class _WriteError(SlideError):
    """The local disk has failed, which no retry helps."""


class _Transfer:
    """One file on its way."""

    def __init__(self, file: RemoteFile, out: BinaryIO, tick: Callable[[], None]) -> None:
        self._file, self._out, self._tick = file, out, tick
        self._system, self._address = file_system(file.url), _address(file.url)
        self._block, self._has_ranges = _MOST_BLOCK // 8, file.size is not None

    def step(self) -> bool:
        """Fetch some more, and say whether the file is whole."""
        if not (self._has_ranges and self._file.size):
            self._all_at_once()
            return True
        start, options = self._out.tell(), {"cache_type": "none", "size": self._file.size}
        length = min(self._block, self._file.size - start)
        try:
            with self._system.open(self._address, "rb", **options) as remote:
                remote.seek(start)
                block = remote.read(length)
        except ValueError:  # how fsspec says that the server sends only whole files
            self._has_ranges = False
            return False
        except Exception:
            self._block = max(_LEAST_BLOCK, length // 4)
            raise
        if len(block) != length:
            raise ConnectionError("the server sent a block of the wrong length")
        self._write(block)
        self._block = min(_MOST_BLOCK, 2 * self._block)
        return self._out.tell() == self._file.size

    def _all_at_once(self) -> None:
        self._out.seek(0)
        self._out.truncate()
        with _stream(self._file.url) as remote:
            while block := remote.read(2**20):
                self._write(block)
                self._tick()
        if self._file.size not in (None, self._out.tell()):
            raise ConnectionError("the file arrived with the wrong length")

    def _write(self, block: bytes) -> None:
        try:
            self._out.write(block)
            self._out.flush()
        except OSError as error:
            raise _WriteError(
                f"{self._out.name} cannot be written: {error.strerror}. "
                "Set TMPDIR, or --scratch, to a folder with room for several slides."
            ) from None


def _retried(url: str, request: Callable[[], _T], tick: Callable[[], None] = lambda: None) -> _T:
    """Make a request, and again after any failure that may pass."""
    shown, pauses = without_secrets(url), iter(_PAUSES)
    while True:
        try:
            return request()
        except SlideError:
            raise
        except Exception as error:
            cause, lasting = _explain(error)
        # Raised out here, so that the library's error, with its URL, is not in the trace.
        if lasting or (pause := next(pauses, None)) is None:
            kind = _NotFoundError if cause == _NOT_FOUND else SlideError
            raise kind(f"{shown} cannot be read: {cause}")
        time.sleep(pause)
        tick()


def _explain(error: BaseException) -> tuple[str, bool]:
    """Return the cause with its remedy, and whether trying again is pointless.

    Only the kind of error is named, since libraries quote URLs in their messages.
    """
    if isinstance(error.__cause__, aiohttp.ClientError | TimeoutError):
        error = error.__cause__  # fsspec calls every failure of a web server a missing file
    status, kind = _status(error), type(error).__name__
    if isinstance(error, FileNotFoundError) or status in (404, 410):
        return _NOT_FOUND, True
    if "requester pays" in str(error).lower():
        return (
            "its bucket charges the reader. To pay, set FSSPEC_GS='{\"requester_pays\": true}'.",
            True,
        )
    has_no_token = "Credential" in kind or kind == "RefreshError"
    if isinstance(error, PermissionError) or has_no_token or status in (400, 401, 403):
        return f"access was denied. {_DENIED}", True
    if isinstance(error, aiohttp.ClientSSLError):
        return "its certificate is not trusted. Set SSL_CERT_FILE to your site's own.", True
    cause = f"the server answered {status}" if status else f"the connection failed ({kind})"
    return f"{cause}, in {len(_PAUSES) + 1} tries. Check the network, and run again.", False


def _status(error: BaseException) -> int:
    """Return the HTTP status behind an error, or 0. gcsfs gives it in three ways of its own."""
    if isinstance(error, aiohttp.ClientResponseError):
        return error.status
    if isinstance(code := getattr(error, "code", None), int):
        return code
    return {"Forbidden": 403, "Bad Request": 400}.get(str(error).partition(":")[0], 0)
