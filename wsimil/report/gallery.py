"""The slides' pictures in a results report, within a size that can be sent by mail."""

import base64
import io
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from wsimil.outputs.drawings import DrawingRecord
from wsimil.outputs.results import Prediction

_THUMBNAILS_BYTES = 7_000_000
_PICTURES_BYTES = 13_000_000
"""The limit for all pictures. As base64, and with the page's text, they stay under 20 MB."""


@dataclass(kw_only=True)
class SlideRow:
    """One slide's row."""

    row: Prediction
    drawn: DrawingRecord | None
    thumbnail: str = ""
    details: dict[str, str] = field(default_factory=dict)
    """The larger overlay and the strongest tiles, if there was room."""

    @property
    def wrong(self) -> bool:
        return (
            bool(self.row.label and self.row.prediction) and self.row.label != self.row.prediction
        )


def _data_uri(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def thumbnail(path: Path, most_bytes: int, longest_px: int = 200) -> str:
    """Return a picture as a data URI, made smaller until it fits."""
    with Image.open(path) as picture:
        for edge in (longest_px, 140, 96, 64, 32):
            picture.thumbnail((edge, edge))
            picture.save(data := io.BytesIO(), "webp", quality=60, method=0)
            if data.tell() <= most_bytes:
                break
    return _data_uri(data.getvalue(), "webp")


def slide_rows(folder: Path, rows: list[Prediction]) -> list[SlideRow]:
    """Give every slide a thumbnail. Details go first to mistakes, warnings and regions."""
    found = [SlideRow(row=row, drawn=DrawingRecord.read(folder / row.slide_id)) for row in rows]
    pictured = [slide for slide in found if (folder / slide.row.slide_id / "preview.jpg").exists()]
    pictured.sort(
        key=lambda c: (not c.wrong, not c.row.warnings, not (c.drawn and c.drawn.regions))
    )
    for slide in pictured:
        preview = folder / slide.row.slide_id / "preview.jpg"
        slide.thumbnail = thumbnail(preview, _THUMBNAILS_BYTES // len(pictured))
    room = _PICTURES_BYTES - sum(len(slide.thumbnail) for slide in pictured)
    for slide in pictured:
        paths = [
            folder / slide.row.slide_id / f"{name}.jpg" for name in ("preview", "for", "against")
        ]
        room -= sum(path.stat().st_size for path in paths if path.exists())
        if room >= 0:
            slide.details = {p.stem: _data_uri(p.read_bytes(), "jpeg") for p in paths if p.exists()}
    return found
