"""The viewer's routes. Every request needs the token, and a loopback name as its Host."""

import io
import json
import logging
import secrets
from functools import partial

from flask import Flask, Response, abort, jsonify, request, send_file, send_from_directory
from PIL import Image
from pydantic import ValidationError
from xstatic.pkg import leaflet

from wsimil.base.errors import WsimilError
from wsimil.heatmaps.strongest import tile_picture
from wsimil.review.changes import Change, Judgement
from wsimil.viewer.access import Access
from wsimil.viewer.opened import TILE_PX
from wsimil.viewer.page import served_page
from wsimil.viewer.review import HiddenError, Review

log = logging.getLogger(__name__)

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # slides are patient data, and stay out of the browser's cache
}
_SQUARE = "<int(signed=True):zoom>/<int:column>/<int:row>"


def _image(picture: Image.Image, coding: str) -> Response:
    picture.save(data := io.BytesIO(), coding, quality=90, compress_level=1)
    return Response(data.getvalue(), mimetype=f"image/{coding}")


def make_app(review: Review, token: str, access: Access | None = None) -> Flask:
    """Return the web application for one results folder. With `access`, pages outlive a restart."""
    app = Flask(__name__)
    # Any port will do, since an SSH tunnel may have another.
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]
    app.json.sort_keys = False  # type: ignore[attr-defined]

    @app.before_request
    def needs_token() -> None:
        if not secrets.compare_digest(request.args.get("token", "").encode(), token.encode()):
            abort(403, "Open the link that `wsimil view` printed when it last started.")

    @app.before_request
    def finds_slide() -> None:
        if (key := request.args.get("slide")) and "index" in (named := request.view_args or {}):
            named["index"] = review.index_of(key, named["index"])

    @app.after_request
    def with_headers(response: Response) -> Response:
        response.headers.update(_HEADERS | ({"Wsimil-Salt": access.salt} if access else {}))
        return response

    def failure(error: Exception, status: int) -> tuple[Response, int]:
        message = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
        if review.hides_names and status in (409, 507):  # these name files, and so slides
            log.warning("%s", message)
            message = "The cause names the slide, so it is shown only where the viewer was started."
        return jsonify(error=message), status

    for kind, status in (
        (HiddenError, 403),
        (WsimilError, 409),
        (OSError, 507),
        (LookupError, 404),
        (ValidationError, 400),
    ):
        app.register_error_handler(kind, partial(failure, status=status))

    @app.get("/")
    def page() -> str:
        renewal = {"secret": access.secret, "port": access.port} if access else {}
        return served_page(review.folder.name, review.page_settings() | renewal, token)

    @app.get("/leaflet/<name>")
    def library(name: str) -> Response:
        return send_from_directory(leaflet.BASE_DIR, name)

    @app.get("/slides")
    def worklist() -> Response:
        return jsonify(review.worklist())

    @app.get("/slides/<int:index>")
    def slide(index: int) -> Response:
        return jsonify(review.describe(index))

    @app.get(f"/slides/<int:index>/tissue/{_SQUARE}")
    @app.get(f"/slides/<int:index>/maps/<kind>/{_SQUARE}")
    def square(index: int, zoom: int, column: int, row: int, kind: str | None = None) -> Response:
        opened = review.revealed(index) if kind else review.slide(index)
        return _image(opened.picture(kind, zoom, column, row), "png" if kind else "jpeg")

    @app.get("/slides/<int:index>/tiles/<int:row>")
    def tile(index: int, row: int) -> Response:
        opened = review.slide(index)
        return _image(tile_picture(opened.slide, opened.tiles, row, TILE_PX), "jpeg")

    @app.get("/slides/<int:index>/values/<int:x>/<int:y>")
    def values(index: int, x: int, y: int) -> Response:
        return jsonify(review.revealed(index).values_at(x, y))

    @app.put("/slides/<int:index>/regions/<region_id>")
    def mark(index: int, region_id: str) -> Response:
        review.judge(index, region_id, Judgement.model_validate(request.get_json()))
        return jsonify(saved=True, row=review.row(index))

    @app.patch("/slides/<int:index>/reading")
    def change(index: int) -> Response:
        review.change(index, Change.model_validate(request.get_json()))
        return jsonify(saved=True, row=review.row(index))

    @app.get("/verdicts.csv")
    @app.get("/readings.csv")
    def table() -> Response:
        return send_file(review.table(request.path[1:]), as_attachment=True)

    @app.get("/slides/<int:index>/verdicts.geojson")
    def outlines(index: int) -> Response:
        text = json.dumps(review.features(index)).encode()
        name = f"{review.manifest.slides[index].slide_id}.geojson"
        return send_file(io.BytesIO(text), as_attachment=True, download_name=name)

    return app
