"""Which file a stored bag was imported from, as `FeatureRecord.imported_from` records it."""

from pathlib import Path

from wsimil.files.records import digest
from wsimil.store.records import FeatureRecord, SlideRecord


def file_version(path: Path) -> str:
    """Return what identifies a file, and after a colon what changes with it."""
    return f"{digest(path.resolve())}:{_state(path)}"


def is_unchanged(path: Path, features: FeatureRecord) -> bool:
    """Say whether features were imported from this file, as it is now."""
    return path.exists() and features.imported_from in (file_version(path), _state(path))


def is_source(path: Path, slide: SlideRecord | None, features: FeatureRecord) -> bool:
    """Say whether features were imported from this file, which may have changed since."""
    place, colon, _ = (features.imported_from or "").partition(":")
    if colon:
        return place == digest(path.resolve())
    # Earlier releases recorded the state alone, and with the slide the last file of any encoder.
    return is_unchanged(path, features) or bool(slide and slide.origin.get("file") == str(path))


def _state(path: Path) -> str:
    stat = path.stat()
    return digest(path, stat.st_size, stat.st_mtime_ns)
