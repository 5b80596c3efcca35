"""Group DICOM files into slides."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from wsimil.slides.source import Source


def dicom_slides(files: Iterable[Path]) -> list[Source]:
    """Return a slide for each series. The only one in a folder takes the folder's name."""
    folders: dict[Path, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        folders[file.parent][series_uid(file)].append(file)
    return [
        Source(
            folder.name if len(every) == 1 and len(own) > 1 else own[0].stem, own[0], None, (*own,)
        )
        for folder, every in folders.items()
        for own in every.values()
    ]


def series_uid(file: Path) -> str:
    """Return what the files of one slide have in common."""
    import pydicom

    try:
        return str(pydicom.dcmread(file, stop_before_pixels=True).SeriesInstanceUID)
    except Exception:  # it becomes a slide of its own, and opening that names the cause
        return str(file)
