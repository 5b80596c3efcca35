"""Viewers that are served from the test's own process, and Firefox."""

import logging
import os
import shutil
import threading
import time

import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server

import wsimil
from tests.browsing import wait_for_slide
from tests.firefox import Firefox
from tests.reviewing import _offset, offset, released, sample  # noqa: F401
from wsimil.viewer.access import HOST, listen
from wsimil.viewer.app import make_app
from wsimil.viewer.review import Review

expect.set_options(timeout=30_000)  # a busy machine takes seconds over a screenful of tiles
logging.getLogger("werkzeug").setLevel(logging.ERROR)


class Served:
    """A viewer that can be stopped and started again, slowed down, or made to hang."""

    def __init__(self, results, **options):
        self.results, self.options, self.server = results, options, None
        self.delay, self.answering = 0, threading.Event()
        self.answering.set()
        self.start()

    def start(self):
        review = Review(self.results, {}, **self.options)
        listening, access = listen(review.key, 0)
        app = make_app(review, access.token, access)

        def slowly(*request):
            self.answering.wait()
            time.sleep(self.delay)
            return app(*request)

        with listening:
            self.server = make_server(HOST, 0, slowly, threaded=True, fd=listening.fileno())
        self.thread = threading.Thread(target=self.server.serve_forever, args=(0.02,))
        self.thread.start()
        self.link = f"http://{HOST}:{access.port}/?token={access.token}"

    def stop(self):
        self.answering.set()
        if self.server:
            self.server.shutdown()
            self.thread.join()
        self.server = None


@pytest.fixture
def served():
    """A function that serves some results."""
    started = []

    def served(results, **options):
        started.append(Served(results, **options))
        return started[-1]

    yield served
    for each in started:
        each.stop()


@pytest.fixture
def link(served):
    return lambda results, **options: served(results, **options).link


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program and not os.environ.get("WSIMIL_NEEDS_BROWSER"):
        pytest.skip("needs Firefox: install firefox-esr or firefox")
    with Firefox(program, tmp_path_factory.mktemp("firefox")) as started:
        yield started


@pytest.fixture(params=["view", "pack"])
def start(request, page, link, tmp_path):
    """A function that opens a review. It returns one that brings the answers into the results."""

    def start(results, reader="Ann", **options):
        if request.param == "view":
            page.goto(link(results, reader=reader, **options))
        else:
            page.context.set_offline(True)
            packed = wsimil.pack(results, out=tmp_path / "p.html", mb_per_slide=0.15, **options)
            page.goto(packed.path.as_uri())
            page.fill("#name", reader)
            page.keyboard.press("Enter")
        wait_for_slide(page)

        def finish():
            if request.param == "view":
                expect(page.locator("#saved")).to_have_text("Saved")
                return wsimil.verdicts(results)
            with page.expect_download() as download:
                page.get_by_role("button", name="Save answers").click()
            return wsimil.verdicts(results, download.value.path())

        return finish

    return start
