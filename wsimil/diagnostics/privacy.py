"""Take paths and the user's name out of text that is meant for a bug report."""

import getpass
import os
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_PATH_END = r"""(?:[^\s'"`,;)]*[^\s'"`,;).:])?"""
_ANY_PATH = r"(?<![\w/:.])(?:~?/|[A-Za-z]:\\)(?=[\w.])"


def anonymous(text: str, given: Iterable[str | os.PathLike[str]]) -> str:
    """Return `text` without paths or the user's name. `given` are paths that may hold spaces."""
    known = {os.path.abspath(path) for path in given}
    known |= {os.path.expanduser("~"), os.getcwd(), tempfile.gettempdir()}
    longest_first = sorted((path for path in known if Path(path).name), key=len, reverse=True)
    starts = "|".join([*map(re.escape, longest_first), _ANY_PATH])
    text = re.sub(f"(?:{starts}){_PATH_END}", "<path>", text)
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = re.escape(getpass.getuser())
        text = re.sub(f"(?<![a-z]){user}(?![a-z])", "<user>", text, flags=re.IGNORECASE)
    return text
