"""Which scan an answer is about, and which slide of some results now has that scan."""

from pathlib import Path
from typing import Self

from wsimil.files.records import Record, digest
from wsimil.outputs.results import ResultsManifest, SlideResult
from wsimil.specs.geometry import Plane


class Scan(Record):
    """What is known of a slide's pixels. Of imported features, that may be nothing."""

    content: str | None = None
    """A hash of the file's fingerprint."""
    size: tuple[int, int] | None = None

    @classmethod
    def of(cls, result: SlideResult | None) -> Self:
        """Return the scan that a result was made from."""
        if result is None:
            return cls()
        return cls.of_file(result.fingerprint, result.plane)

    @classmethod
    def of_file(cls, fingerprint: str | None, plane: Plane | None) -> Self:
        """Return the scan that has a fingerprint and a size."""
        return cls(
            content=fingerprint and digest("scan", fingerprint),
            size=plane and (plane.width, plane.height),
        )

    def may_be(self, other: "Scan") -> bool:
        """Say whether nothing that is known tells two scans apart."""
        if self.content and other.content:
            return self.content == other.content
        return not (self.size and other.size) or self.size == other.size

    def completed(self, other: "Scan") -> "Scan":
        """Return all that two descriptions of one scan know."""
        return Scan(content=self.content or other.content, size=self.size or other.size)


def slide_key(result: SlideResult) -> str:
    """Return what stands for a slide in a page. It gives no name away, and outlives the model."""
    return digest(result.slide_id, result.fingerprint)


class Slides:
    """The slides that have a result in a folder, whether or not the latest run listed them."""

    def __init__(self, folder: Path, manifest: ResultsManifest) -> None:
        found = {f.parent.name: SlideResult.read(f.parent) for f in folder.glob("*/slide.json")}
        self.results = {name: r for name, r in found.items() if r and r.slide_id == name}
        self._predicted = {row.slide_id for row in manifest.predicted} & self.results.keys()
        self._rows = {row.slide_id for row in manifest.slides}
        self._by_key, self._by_content = {}, {}
        for slide_id, result in sorted(self.results.items(), reverse=True):
            # Imported features get a fingerprint only once their slide is given.
            self._by_key[slide_key(result)] = self._by_key[digest(slide_id, None)] = slide_id
            if slide_id in self._predicted and (content := Scan.of(result).content):
                self._by_content[content] = slide_id

    def is_listed(self, slide_id: str) -> bool:
        """Say whether the results have a row for a slide, even if it failed."""
        return slide_id in self._rows

    def named(self, key: str) -> str | None:
        """Return the slide that a key stands for."""
        return self._by_key.get(key)

    def with_scan(self, scan: Scan, slide_id: str | None) -> str | None:
        """Return the slide that has a scan: `slide_id` if it still does, or else a renamed one."""
        still = slide_id in self.results and scan.may_be(Scan.of(self.results[slide_id]))
        if still and slide_id in self._predicted:
            return slide_id
        return self._by_content.get(scan.content or "") or (slide_id if still else None)
