"""A web server on loopback that serves a folder, badly if it is asked to."""

import html
import io
import re
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, urlsplit


class Server(ThreadingHTTPServer):
    signature = None
    """If set, the query that a request needs. Like S3, the server then refuses HEAD."""
    has_ranges = True
    listing = None
    """Either "apache" or "nginx", to write links as those do, and hide dot files."""
    drop_every = 0
    """Every so many answers with a file's content break off halfway."""
    answers = sent = dropped = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server_port}"


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def list_directory(self, path):
        if not self.server.listing:
            return super().list_directory(path)
        entries = sorted(each for each in Path(path).iterdir() if each.name[0] != ".")
        names = [each.name + "/" * each.is_dir() for each in entries]
        links = ["../", *map(quote, names)]
        if self.server.listing == "apache":
            own = ("./" * (":" in name) + quote(name, safe="/$&'()*+,;=:@!") for name in names)
            links = ["?C=N;O=D", f"{self.path.rstrip('/').rpartition('/')[0]}/", *own]
        page = "".join(f'<a href="{html.escape(link, False)}">…&gt;</a>' for link in links).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        return io.BytesIO(page)

    def do_HEAD(self):
        return self.send_error(403) if self.server.signature else super().do_HEAD()

    def do_GET(self):
        server, path = self.server, Path(self.translate_path(self.path))
        if server.signature not in (None, urlsplit(self.path).query):
            return self.send_error(403)
        if not path.is_file():
            return super().do_GET()
        size = path.stat().st_size
        asked = server.has_ranges and re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        start, end = (int(asked[1]), min(size, int(asked[2]) + 1)) if asked else (0, size)
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(end - start))
        self.send_header("Last-Modified", self.date_time_string(path.stat().st_mtime))
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{size}")
        self.end_headers()
        server.answers += 1
        if server.drop_every and (server.answers - 1) % server.drop_every == 0:
            end, server.dropped = (start + end) // 2, server.dropped + 1
        server.sent += end - start
        with path.open("rb") as file, suppress(ConnectionError):
            file.seek(start)
            self.wfile.write(file.read(end - start))
        return None


@contextmanager
def serving(folder, **behaviour):
    with Server(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        vars(server).update(behaviour)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
