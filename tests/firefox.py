"""Drive a stock Firefox through WebDriver BiDi, which Playwright cannot."""

import base64
import json
import re
import subprocess
import time
from itertools import count

import websocket

_NAMED_KEYS = {"Enter": "\ue006", "Escape": "\ue00c", "End": "\ue010", "Home": "\ue011"}
_PATIENCE_S = 60


class Firefox:
    """A browser without a window, whose profile and downloads are in `folder`."""

    def __init__(self, program, folder):
        self.downloads, self._ids = folder / "downloads", count()
        self.downloads.mkdir()
        preferences = {
            "browser.download.folderList": 2,
            "browser.download.dir": str(self.downloads),
            "browser.download.alwaysOpenPanel": False,
        }
        lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in preferences.items())
        (folder / "user.js").write_text("".join(lines))
        words = [
            program,
            "--headless",
            "--no-remote",
            "--profile",
            folder,
            "--remote-debugging-port=0",
        ]
        self._log = folder / "firefox.log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(words, stdout=log, stderr=log)

    def __enter__(self):
        deadline = time.monotonic() + _PATIENCE_S
        while not (found := re.search(r"ws://\S+(?=\s)", self._log.read_text())):
            if time.monotonic() > deadline or self._process.poll() is not None:
                self._process.kill()
                raise RuntimeError(f"Firefox did not start: {self._log.read_text()}")
            time.sleep(0.05)
        self.errors = []
        self._socket = websocket.create_connection(
            f"{found[0]}/session", _PATIENCE_S, suppress_origin=True, http_no_proxy=["*"]
        )
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded"])
        return self

    def __exit__(self, *_):
        self._socket.close()
        self._process.terminate()
        self._process.wait()

    def call(self, method, **params):
        self._socket.send(
            json.dumps({"id": (own := next(self._ids)), "method": method, "params": params})
        )
        while (reply := json.loads(self._socket.recv())).get("id") != own:
            if reply.get("params", {}).get("type") == "javascript":
                self.errors.append(reply["params"]["text"])
        if reply["type"] == "error":
            raise RuntimeError(f"{method}: {reply['error']}: {reply['message']}")
        return reply["result"]


class FirefoxTab:
    """A tab, with what a reader can do in it."""

    def __init__(self, firefox, width, height):
        self._firefox = firefox
        self._context = firefox.call("browsingContext.create", type="tab")["context"]
        self._call("browsingContext.setViewport", viewport={"width": width, "height": height})

    def _call(self, method, **params):
        return self._firefox.call(method, context=self._context, **params)

    def _perform(self, kind, actions):
        self._call("input.performActions", actions=[{"type": kind, "id": kind, "actions": actions}])

    def goto(self, address):
        self._call("browsingContext.navigate", url=address, wait="interactive")

    def reload(self):
        self._call("browsingContext.reload", wait="interactive")

    def bring_to_front(self):
        self._call("browsingContext.activate")

    def close(self):
        self._call("browsingContext.close")

    def evaluate(self, expression):
        found = self._firefox.call(
            "script.evaluate",
            expression=f"JSON.stringify(({expression}) ?? null)",
            target={"context": self._context},
            awaitPromise=False,
        )
        if found["type"] == "exception":
            raise RuntimeError(found["exceptionDetails"]["text"])
        return json.loads(found["result"]["value"])

    def press(self, *keys):
        values = [_NAMED_KEYS.get(key, key) for key in keys]
        self._perform(
            "key", [{"type": t, "value": v} for v in values for t in ("keyDown", "keyUp")]
        )

    def click(self, x, y, times=1):
        # Firefox counts clicks at one place by their times, so a single one is set apart by a move.
        moves = [{"type": "pointerMove", "x": int(x) + off, "y": int(y)} for off in (9, 0)]
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._perform("pointer", moves + presses * times)
        self._call("input.releaseActions")

    def download(self, start):
        """Call `start`, and return the file that it makes the page download."""
        before, deadline = (
            set(self._firefox.downloads.glob("*.json")),
            time.monotonic() + _PATIENCE_S,
        )
        start()
        while time.monotonic() < deadline:
            for file in set(self._firefox.downloads.glob("*.json")) - before:
                if file.read_bytes().endswith(b"}"):
                    return file
            time.sleep(0.02)
        raise TimeoutError("nothing was downloaded")

    def screenshot(self):
        return base64.b64decode(self._call("browsingContext.captureScreenshot")["data"])
