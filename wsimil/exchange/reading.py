"""Open CLAM's, TRIDENT's and STAMP's feature files, and bare .pt and .npy bags."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from wsimil.base.errors import SlideError, some
from wsimil.exchange.arrays import FeatureRows, count_coords, dataset, load_tensor, read_coords
from wsimil.exchange.attributes import TileGeometry, pixel_geometry, read_attributes, stamp_geometry
from wsimil.exchange.find import FeatureFile
from wsimil.exchange.provenance import Provenance


@dataclass(frozen=True, kw_only=True)
class SlideFeatures:
    """What one slide's files hold. What they do not state is None."""

    path: Path
    rows: FeatureRows
    coords: NDArray[np.float64] | None = None
    geometry: TileGeometry = field(default_factory=TileGeometry)
    encoder: str | None = None
    provenance: Provenance | None = None
    position_columns: int = 0
    """How many of the array's columns gave each tile's position, and are left out of `rows`."""


@contextmanager
def open_features(file: FeatureFile) -> Iterator[SlideFeatures]:
    """Yield what a slide's files hold. The features themselves are read only when asked for."""
    path = file.path
    if Path(f"{path}.lock").exists() or path.with_suffix(".lock").exists():
        raise SlideError(
            f"{path} has a .lock beside it, so it may be half written. "
            "Let its tool finish, or remove the lock."
        )
    with ExitStack() as stack:
        with _reading(path):
            if path.suffix.lower() == ".npy":
                array = np.load(path, mmap_mode="r", allow_pickle=False)
                found = SlideFeatures(path=path, rows=FeatureRows(path, array))
            elif path.suffix.lower() == ".pt":
                found = SlideFeatures(path=path, rows=FeatureRows(path, load_tensor(path)))
            else:
                found = _from_h5(path, stack.enter_context(h5py.File(path, "r")))
        if not found.provenance:
            found = replace(found, position_columns=found.rows.drop_positions())
        if file.patches and found.geometry.unit == "px" and not found.geometry.edge:
            with _reading(file.patches), h5py.File(file.patches, "r") as patches:
                found = _with_patches(found, patches)
        yield found


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, EOFError, RuntimeError) as error:
        raise SlideError(f"{path} cannot be imported: {error}. Copy or extract it again.") from None


def _from_h5(path: Path, file: Any) -> SlideFeatures:
    name = next((name for name in ("features", "feats") if name in file), None)
    if name is None:
        raise ValueError(f"it has no dataset 'features' or 'feats', only {some(file) or 'nothing'}")
    rows, coords = FeatureRows(path, dataset(file, name)), None
    if "coords" in file:
        count = count_coords(dataset(file, "coords"))
        if count == rows.count:
            coords = read_coords(file["coords"])
        elif rows.count > 1:  # beside a slide's one vector lie the coordinates of all its tiles
            raise ValueError(f"it has {rows.count:,} tiles, but {count:,} coordinates")
    attributes = read_attributes(file, *(file[k] for k in (name, "coords", "imgs") if k in file))
    provenance = attributes.get("wsimil")
    return SlideFeatures(
        path=path,
        rows=rows,
        coords=coords,
        geometry=stamp_geometry(attributes, coords)
        if name == "feats"
        else pixel_geometry(attributes, _saved_patch_px(file)),
        encoder=str(attributes.get("encoder") or attributes.get("extractor") or "") or None,
        provenance=Provenance.model_validate_json(provenance) if provenance else None,
    )


def _saved_patch_px(file: Any) -> int | None:
    """Return the edge of the images that CLAM's older script keeps beside the coordinates."""
    return int(dataset(file, "imgs").shape[1]) if "imgs" in file else None


def _with_patches(found: SlideFeatures, file: Any) -> SlideFeatures:
    count, coords = count_coords(dataset(file, "coords")), found.coords
    if coords is not None:
        fits = count >= len(coords) and _is_subset(coords, read_coords(file["coords"]))
    elif count == found.rows.count:
        coords, fits = read_coords(file["coords"]), True
    else:
        fits = found.rows.count == 1  # a slide's one vector
    if not fits:
        raise SlideError(
            f"{file.filename} has other tiles than {found.path}. Move it out of the folder."
        )
    attributes = read_attributes(*(file[name] for name in ("coords", "imgs") if name in file))
    return replace(found, coords=coords, geometry=pixel_geometry(attributes, _saved_patch_px(file)))


def _is_subset(coords: NDArray[np.float64], among: NDArray[np.float64]) -> bool:
    if np.array_equal(coords, among):
        return True
    return bool(np.isin(coords @ (1, 1j), among @ (1, 1j)).all())
