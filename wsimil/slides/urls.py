"""Slides' URLs, whose queries and passwords are secrets."""

import os
import re

_URL = re.compile(r"(s3|gs|gcs|https?)://?", re.IGNORECASE)


def as_url(place: str | os.PathLike[str]) -> str | None:
    """Return `place` if it is a URL. The slash that `Path` drops after a scheme is put back."""
    text = os.fspath(place)
    found = _URL.match(text)
    return f"{found[1].lower()}://{text[found.end() :]}" if found else None


def is_http(url: str) -> bool:
    """Say whether a URL is a web server's, whose names are percent-encoded, or a bucket's."""
    return url.startswith("http")


def without_secrets(text: str) -> str:
    """Return a URL without its query, fragment and password. Other text stays as it is."""
    text = re.sub(r"(://)[^/\s?#]*@", r"\1", text)
    return re.sub(r"(https?:/[^?#]*)[?#].*", r"\1", text, flags=re.IGNORECASE | re.DOTALL)
