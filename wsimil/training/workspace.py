"""The files that training keeps between its tasks. They are removed when the model is complete."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from wsimil.errors import WsimilError
from wsimil.files import atomic


@dataclass(frozen=True, kw_only=True)
class MemberId:
    """One network of a cross-validation: its fold, its inner split and its candidate."""

    fold: int
    split: int
    candidate: str

    def __str__(self) -> str:
        return f"fold{self.fold}-{self.split}-{self.candidate}"


@dataclass(frozen=True, kw_only=True)
class Workspace:
    """Every task writes whole files here, so a run that was killed goes on from those."""

    folder: Path

    def fold_start(self, fold: int) -> Path:
        """A fold's projection, and its inner splits' witness filters."""
        return self.folder / f"fold{fold}-start.safetensors"

    def lists(self, round_: int) -> Path:
        """The folder of a round's short lists."""
        return self.folder / f"lists{round_}"

    def lists_of(self, case: int, fold: int, round_: int) -> Path:
        """A case's short lists, for the members of a fold."""
        return self.lists(round_) / f"fold{fold}" / f"case{case}.safetensors"

    def state(self, member: MemberId, round_: int) -> Path:
        """A member's weights and optimiser, as a round left them."""
        return self.folder / f"{member}-round{round_}.safetensors"

    def history(self, member: MemberId, round_: int) -> Path:
        """A member's history. It is written after the state, and marks the round as done."""
        return self.folder / f"{member}-round{round_}.json"

    def held_out(self, fold: int, first_case: int) -> Path:
        """The predictions for a batch of a fold's test cases."""
        return self.folder / f"fold{fold}-tested-from-{first_case}.json"

    def read_tensors(self, path: Path) -> dict[str, Tensor]:
        """Map a file's tensors into memory. Only those that are used are read."""
        with self._reading(path):
            return load_file(path)

    def read_json(self, path: Path) -> Any:
        with self._reading(path):
            return json.loads(path.read_bytes())

    @contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, SafetensorError, ValueError) as error:
            raise WsimilError(
                f"{path} cannot be read ({error}). Delete {self.folder}, and run again."
            ) from None


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Write tensors from any device."""
    with atomic(path) as part:
        part.write_bytes(save({name: each.cpu().contiguous() for name, each in tensors.items()}))
