"""How a slide's features move when its tiles change. A store caches this for later training."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from wsimil.files.writing import atomic


@dataclass(frozen=True, kw_only=True)
class FeatureShifts:
    """Changed features minus the stored ones, (tiles, D), for each kind of change."""

    colour: NDArray[np.float32]
    blur: NDArray[np.float32]
    zoom_in: NDArray[np.float32]
    zoom_out: NDArray[np.float32]

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Return the cached shifts, unless they must be computed."""
        with suppress(OSError, SafetensorError, TypeError):
            return cls(**load_file(path))
        return None

    def write(self, path: Path) -> None:
        """Cache them. In a store that cannot be written, the next training is just slower."""
        with suppress(OSError), atomic(path, recorded=False) as part:
            part.write_bytes(save(asdict(self)))
