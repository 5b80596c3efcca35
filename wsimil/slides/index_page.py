"""A web server's listing of a folder."""

from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attrs).get("href")):
            self.targets.append(target.strip())


def listed_names(page: str, folder: str) -> list[str]:
    """Return the entries of the folder at a URL, as the page encodes them. Folders end in "/".

    Links that lead elsewhere, or sort the page, are left out.
    """
    links, here, names = _Links(), urlsplit(folder), {}
    links.feed(page)
    for target in links.targets:
        try:
            url = urlsplit(urljoin(folder, target))
            is_same_server = (url.hostname, url.port) == (here.hostname, here.port)
        except ValueError:
            continue
        parent, _, name = url.path.removesuffix("/").rpartition("/")
        if is_same_server and not url.query and unquote(f"{parent}/") == unquote(here.path):
            names[unquote(name)] = name + "/" * url.path.endswith("/")
    return list(names.values())
