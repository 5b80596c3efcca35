"""The viewer's one page, which a server links its files from and a pack holds whole."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from xstatic.pkg import leaflet

from wsimil.base import limits

_TEMPLATES = Environment(
    loader=PackageLoader("wsimil.viewer"), autoescape=True, undefined=StrictUndefined
)
_STYLES = ("leaflet/leaflet.css", "static/viewer.css")


def _scripts(*source: str) -> list[str]:
    base, shown = ("elements", "log", "answers"), ("stage", "overlay", "pen", "worklist", "panel")
    own = (*base, *source, *shown, "viewer", "routing")
    return ["leaflet/leaflet.js", *(f"static/{name}.js" for name in own)]


def _text(file: str) -> str:
    folder, name = file.split("/")
    place = Path(leaflet.BASE_DIR) if folder == "leaflet" else files("wsimil.viewer") / folder
    return (place / name).read_text(encoding="utf-8")


def _render(**values: Any) -> str:
    return _TEMPLATES.get_template("viewer.html").render(limits=limits, **values)


def served_page(title: str, settings: dict[str, Any], token: str) -> str:
    """Return the page for `wsimil view`."""
    scripts = _scripts("server", "sending")
    return _render(title=title, settings=settings, token=token, styles=_STYLES, scripts=scripts)


def packed_page(title: str, settings: dict[str, Any]) -> str:
    """Return the start of a pack. Slides follow it, so the first opens before the rest load."""
    styles, scripts = map(_text, _STYLES), map(_text, _scripts("reader", "pack", "keeping"))
    return _render(title=title, settings=settings, token=None, styles=styles, scripts=scripts)
