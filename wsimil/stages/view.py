"""`wsimil view`: a zoomable viewer for a results folder, on loopback."""

import logging
import secrets
import webbrowser
from contextlib import suppress
from pathlib import Path

import waitress

from wsimil.errors import InputError
from wsimil.review.readings import reader_name
from wsimil.settings import PathLike
from wsimil.slides.find import Slides, slides_by_id
from wsimil.viewer.app import make_app
from wsimil.viewer.review import Review

_MOST_BODY_BYTES = 2**18


def view(
    results: PathLike,
    *,
    slides: Slides | None = None,
    port: int = 0,
    browser: bool = True,
    reader: str | None = None,
    blind: bool = False,
) -> None:
    """Serve the viewer until interrupted, and print its link. Port 0 is any free one.

    Each `reader` has their own answers. With `blind`, a slide's result is hidden until they answer.
    """
    moved, token = slides_by_id(slides), secrets.token_urlsafe(24)
    review = Review(Path(results).absolute(), moved, reader=reader_name(reader), blind=blind)
    review.worklist()  # so that the list is ready when the browser asks
    # A screenful of tiles always queues, which waitress would warn about.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    try:
        server = waitress.create_server(
            make_app(review, token),
            host="127.0.0.1",
            port=port,
            threads=6,
            max_request_body_size=_MOST_BODY_BYTES,
        )
    except OSError as error:
        raise InputError(f"Port {port} cannot be used: {error.strerror}. Choose another.") from None
    link = f"http://127.0.0.1:{server.effective_port}/?token={token}"
    print(f"The viewer is at {link}\nKeep that link to yourself. Ctrl-C stops it.", flush=True)
    if browser:
        webbrowser.open(link)
    with suppress(KeyboardInterrupt):
        server.run()
    server.close()
