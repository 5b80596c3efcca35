"""A folder of several models, one for each label column."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Self

from wsimil.base.errors import InputError, some
from wsimil.files.ownership import require_no_other_output, require_subfolders
from wsimil.files.records import Manifest
from wsimil.files.writing import name_problem

_OWN_NAMES = ("logs", "store", "model", "results", "members")


class BiomarkerManifest(Manifest):
    """`biomarkers.json`."""

    FILE: ClassVar[str] = "biomarkers.json"
    MADE_BY: ClassVar[str] = "`wsimil train`"

    columns: list[str]

    @classmethod
    def of(cls, columns: Sequence[str]) -> Self:
        """Return the manifest, or refuse columns that would share a folder."""
        manifest = cls(columns=list(dict.fromkeys(columns)))
        names = [name.casefold() for name in manifest.folders.values()]
        if clashing := [
            n for n in names if names.count(n) > 1 or n in _OWN_NAMES or name_problem(n)
        ]:
            raise InputError(
                f"--label-column: {some(dict.fromkeys(clashing))} cannot name a model's folder. "
                "Rename that column."
            )
        return manifest

    @property
    def folders(self) -> dict[str, str]:
        """Each column's folder. A character that a file's name cannot hold becomes '_'."""
        return {
            c: re.sub(r'[<>:"/\\|?*\x00-\x1f]|^\.|\.(?=html$|csv$|json$)', "_", c)
            for c in self.columns
        }

    def check_folder(self, out: Path, *, for_results: bool = False) -> None:
        """Refuse a folder that holds other work than several models or, if so asked, results."""
        require_no_other_output(out, self.FILE)
        require_subfolders(out, self.folders.values())
        other, what = ("model.json", "models") if for_results else ("results.json", "results")
        earlier = self.read(out).folders.values() if (out / self.FILE).exists() else ()
        if any((out / name / other).exists() for name in earlier):
            raise InputError(f"{out} holds {what}, whose report would be lost. Choose another.")
