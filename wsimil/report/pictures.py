"""Pictures inside a page, each within its share of a size that can be sent by mail."""

import base64
import io
import math
from pathlib import Path

from PIL import Image

_SMALLEST_PX = 16


def _data_uri(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def within(picture: Image.Image, most_bytes: int) -> str:
    """Return a picture as a data URI, made smaller until it fits."""
    while True:
        picture.save(data := io.BytesIO(), "webp", quality=60, method=0)
        if data.tell() <= most_bytes or max(picture.size) <= _SMALLEST_PX:
            return _data_uri(data.getvalue(), "webp")
        edge = max(_SMALLEST_PX, 0.92 * max(picture.size) * math.sqrt(most_bytes / data.tell()))
        picture.thumbnail((edge, edge))


def thumbnail(path: Path, most_bytes: int) -> str:
    """Return a JPEG file as a data URI: as it is if it fits, and else made smaller."""
    if (size := path.stat().st_size) <= most_bytes:
        return _data_uri(path.read_bytes(), "jpeg")
    with Image.open(path) as picture:
        edge = max(_SMALLEST_PX, max(picture.size) * math.sqrt(most_bytes / size))
        picture.thumbnail((edge, edge), Image.Resampling.BILINEAR, reducing_gap=1)
        return within(picture, most_bytes)


def is_reduced(uri: str) -> bool:
    """Say whether `thumbnail` changed a picture."""
    return uri.startswith("data:image/webp")
