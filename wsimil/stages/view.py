"""`wsimil view`: a zoomable viewer for a results folder, on loopback."""

import logging
import webbrowser
from contextlib import suppress
from pathlib import Path

import waitress

from wsimil.review.following import follow_scans
from wsimil.review.names import reader_name
from wsimil.settings import PathLike
from wsimil.slides.find import Slides, slides_by_id
from wsimil.viewer.access import HOST, listen
from wsimil.viewer.app import make_app
from wsimil.viewer.review import Review

_MOST_BODY_BYTES = 2**21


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
    folder, moved = Path(results).absolute(), slides_by_id(slides)
    follow_scans(folder)
    review = Review(folder, moved, reader=reader_name(reader), blind=blind)
    review.worklist()  # so that the list is ready when the browser asks
    # A screenful of tiles always queues, which waitress would warn about.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    listening, access = listen(review.key, port)
    server = waitress.create_server(
        make_app(review, access.token, access),
        sockets=[listening],
        threads=6,
        max_request_body_size=_MOST_BODY_BYTES,
    )
    link = f"http://{HOST}:{access.port}/?token={access.token}"
    print(f"The viewer is at {link}\nKeep that link to yourself. Ctrl-C stops it.", flush=True)
    if browser:
        webbrowser.open(link)
    with suppress(KeyboardInterrupt):
        server.run()
    server.close()
