"""A folder of several models, one for each label column."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Self

from wsimil.errors import InputError, some
from wsimil.files import Manifest, name_problem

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

    def check_folder(self, out: Path, *, besides: Path | None = None) -> None:
        """Refuse a folder that holds anything else of wsimil's, or that is the models' own."""
        if besides and out.resolve() == besides.resolve():
            raise InputError(f"{out} holds the models, whose report would be lost. Choose another.")
        if other := [file.name for file in out.glob("*.json") if file.name != self.FILE]:
            raise InputError(
                f"{out} holds {some(other)}. Choose another folder for several models."
            )
