"""Slides in a bucket or on a web server. Each is downloaded whole, used, and deleted."""

import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import ClassVar
from urllib.parse import quote, unquote

from wsimil import tables
from wsimil.base.errors import InputError, SlideError
from wsimil.files.records import digest
from wsimil.slides import transfer, vms
from wsimil.slides.dicom import series_uid
from wsimil.slides.formats import SUFFIXES, warn_of_unsupported
from wsimil.slides.source import Source, companion_folder, is_litter, slide_id
from wsimil.slides.strays import without_strays
from wsimil.slides.transfer import RemoteFile
from wsimil.slides.urls import is_http, without_secrets


@dataclass(frozen=True, kw_only=True)
class RemoteSource(Source):
    """A slide at a URL. Only `location` may be shown or stored."""

    is_remote: ClassVar[bool] = True

    url: str = field(repr=False)
    _fingerprints: list[str] = field(default_factory=list, repr=False, compare=False)
    """Those of the copies that this object has made."""

    @classmethod
    def at(cls, url: str) -> "RemoteSource":
        """Return the slide that a URL names. A DICOM file stands for all in its folder."""
        transfer.file_system(url)  # so that a missing extra stops the run, and not each slide
        shown = without_secrets(url).rstrip("/")
        *_, folder, name = (unquote(part) if is_http(url) else part for part in shown.split("/"))
        name = PurePosixPath(name.replace("\\", "/")).name
        own_id = folder if name.lower().endswith(".dcm") else slide_id(name)
        return cls(id=own_id, path=Path(name), url=url)

    @property
    def location(self) -> str:
        return without_secrets(self.url)

    def _parts(self) -> dict[str, RemoteFile]:
        """Return the slide's files, by their paths in a copy."""
        name, parent = self.path.name, self.url.rstrip("/").rpartition("/")[0]
        suffix, companion = self.path.suffix.lower(), companion_folder(name)
        if not (companion or suffix in (".dcm", ".zarr", *vms.SUFFIXES)):
            return {name: transfer.describe(self.url)}
        if is_http(self.url) and "?" in self.url:
            raise SlideError(
                f"{self.location} is a slide of several files, and a signed URL gives only one. "
                "Use its s3:// or gs:// address, or download it."
            )
        if suffix == ".dcm":
            beside = transfer.list_files(parent, enter=lambda _: False)
            parts = {path: file for path, file in beside.items() if path.lower().endswith(".dcm")}
        elif suffix in vms.SUFFIXES:
            named = vms.named_files(transfer.read_start(self.url, vms.MOST_BYTES))
            found = {each: transfer.describe_if_there(_joined(parent, each)) for each in named}
            parts = {name: transfer.describe(self.url)} | {k: v for k, v in found.items() if v}
        else:
            folder = companion or name
            url = _joined(parent, folder)
            inside = transfer.list_files(url, enter=lambda _: True)
            if suffix == ".zarr" and is_http(url) and {".zgroup", "zarr.json"}.isdisjoint(inside):
                inside |= _hidden_zarr_files(url, PurePosixPath())
            parts = {f"{folder}/{path}": file for path, file in inside.items()}
            parts |= {name: transfer.describe(self.url)} if companion else {}
        return {
            path: file if file.size is not None else transfer.describe(file.url)
            for path, file in parts.items()
            if not is_litter(PurePosixPath(path).name)
        }

    def stat(self) -> tuple[int, int]:
        """Return the size, and a number that changes with the server's version of any file."""
        return _stat(self._parts())

    def fingerprint(self) -> str:
        """Return that of the latest copy. If there has been none, the slide is downloaded."""
        if not self._fingerprints:
            with tempfile.TemporaryDirectory(prefix="wsimil-") as folder:
                self.copy_into(Path(folder), lambda: None)
        return self._fingerprints[-1]

    def copy_into(self, folder: Path, tick: Callable[[], None]) -> None:
        parts = self._parts()
        for path, file in parts.items():
            transfer.download(file, folder / path, tick)
        if self.stat() != _stat(parts):
            raise SlideError(f"{self.location} changed while it was downloaded. Run again.")
        series = tuple(folder / path for path in parts if path.lower().endswith(".dcm"))
        if len(set(map(series_uid, series))) > 1:
            raise SlideError(
                f"The folder of {self.location} holds several DICOM series, or a damaged file. "
                "Give each remote series a folder of its own."
            )
        copy = Source(self.id, folder / self.path.name, series=series)
        self._fingerprints.append(copy.fingerprint())


def _joined(folder: str, path: str) -> str:
    return f"{folder}/{quote(path) if is_http(folder) else path}"


def _hidden_zarr_files(url: str, node: PurePosixPath) -> dict[str, RemoteFile]:
    """Ask for the metadata of a Zarr 2 group and of all below it: web servers list no dot files."""
    paths = (str(node / name) for name in (".zgroup", ".zarray", ".zattrs", ".zmetadata"))
    asked = {path: transfer.describe_if_there(_joined(url, path)) for path in paths}
    found = {path: file for path, file in asked.items() if file}
    if str(node / ".zgroup") in found:
        below = transfer.list_files(_joined(url, "/".join(node.parts)), enter=lambda _: False)
        for child in (name for name, entry in below.items() if entry.is_folder):
            found |= _hidden_zarr_files(url, node / child)
    return found


def _stat(parts: dict[str, RemoteFile]) -> tuple[int, int]:
    versions = [(path, file.size, file.version) for path, file in parts.items()]
    return sum(file.size or 0 for file in parts.values()), int(digest(versions)[:13], 16)


def remote_slides(url: str) -> list[Source]:
    """Return the slide at a URL, or those in the folder there."""
    name = RemoteSource.at(url).path.name.lower()
    if name.endswith(SUFFIXES):
        return [RemoteSource.at(url)]
    if name.endswith(tables.SUFFIXES):
        raise InputError(
            f"{without_secrets(url)} is a table. Download it: only the slides may be remote."
        )
    try:
        if url.endswith("/") or transfer.describe(url).is_folder:
            return _in_folder(url)
    except SlideError as error:
        raise InputError(str(error)) from None
    return [RemoteSource.at(url)]


def _in_folder(url: str) -> list[Source]:
    listed = transfer.list_files(
        url, enter=lambda name: name[0] not in ".$@" and not name.lower().endswith(".zarr")
    )
    urls = {PurePosixPath(path): file.url for path, file in listed.items()}
    warn_of_unsupported(urls)
    skipped = {path.parent for path in urls if path.name in ("store.json", "results.json")}
    skipped |= {path.with_name(name) for path in urls if (name := companion_folder(path.name))}
    paths = [
        path
        for path in urls
        if path.name.lower().endswith(SUFFIXES)
        and not path.name.startswith(".")
        and skipped.isdisjoint(path.parents)
    ]
    slides: dict[PurePosixPath, list[str]] = defaultdict(list)
    for path in without_strays(paths, PurePosixPath()):
        slides[path.parent if path.suffix.lower() == ".dcm" else path].append(urls[path])
    return [RemoteSource.at(first) for first, *_ in slides.values()]
