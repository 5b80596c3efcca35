"""Match the ids in a table to slides as a person would, and never guess between two."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

_EXTENSION = re.compile(
    r"\.(svs|tiff?|ndpi|mrxs|scn|bif|vm[su]|svslide|dcm|czi|vsi|avs|btf|tf[28]|png|jpe?g|ozx"
    r"|h5|pt|npy|zarr(\.zip)?)$",
    re.I,
)
_UUID = re.compile(r"\.[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$|\.ome$")
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")  # dashes and the minus sign
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", "")  # invisible
)


def folded(text: str) -> str:
    """Reduce text to what is left when case, spacing and typography do not count."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    return " ".join(text.replace("\0", "").casefold().split())


def whole_number(text: str) -> str:
    """Undo a spreadsheet's 123.0. Leading zeros stay: 007 and 7 are two ids."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


class Matcher:
    """Finds the slides that a typed id could mean."""

    def __init__(self, slide_ids: Iterable[str]) -> None:
        self._exact = set(slide_ids)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._by_short_name: dict[str, list[str]] = defaultdict(list)
        for slide_id in sorted(self._exact):
            self._by_name[folded(slide_id)].append(slide_id)
            self._by_short_name[_UUID.sub("", folded(slide_id))].append(slide_id)

    def candidates(self, typed: str) -> list[str]:
        """Return the matches of the strictest rule that has any. Several mean it is ambiguous."""
        if typed in self._exact:
            return [typed]
        name = folded(typed)
        if _EXTENSION.search(name):  # only a file's name has a folder: S21/4 is an id
            name = _EXTENSION.sub("", re.split(r"[/\\]", name)[-1])
        return (
            self._by_name.get(folded(typed))
            or self._by_name.get(name)
            or self._by_short_name.get(name)
            or self._by_name.get(_UUID.sub("", name))
            or self._by_name.get(whole_number(name), [])
        )
