"""Read CLAM's, TRIDENT's and STAMP's feature files, and bare bags. No pickle is run."""

import json
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from wsimil import limits
from wsimil.errors import InputError, SlideError, some
from wsimil.files import Record, name_problem
from wsimil.settings import Tiling
from wsimil.store.records import FeatureRecord, SlideRecord

_RANKS = {".h5": 0, ".hdf5": 0, ".pt": 1, ".npy": 2}
"""Of one slide's files, the one that can hold coordinates is taken."""
_TRIDENT = ("patch_size", "patch_size_level0", "level0_magnification", "target_magnification")


class Provenance(Record):
    """What another tool's layout has no place for. An export keeps it in the attribute `wsimil`."""

    tiling: Tiling | None
    slide: SlideRecord
    features: FeatureRecord


@dataclass(frozen=True)
class Foreign:
    """One slide's features. What its files do not say is None."""

    features: Any
    """(N, D). Rows are read when they are sliced."""
    coords: NDArray[np.float64] | None = None
    in_um: bool = False
    """Whether `coords` and `edge` are in micrometres, and not in level-0 pixels."""
    edge: float | None = None
    tiling: Tiling | None = None
    tiles: str | None = None
    """The tiling in words, where its resolution is only nominal."""
    encoder: str | None = None
    size: tuple[int, int] | None = None
    stated: Mapping[str, float] | None = None
    """TRIDENT's attributes, for an export to give back."""
    provenance: Provenance | None = None


@dataclass(frozen=True)
class FeatureFile:
    """A file of features, and the file of coordinates that CLAM keeps apart from it."""

    path: Path
    patches: Path | None

    @contextmanager
    def open(self) -> Iterator[Foreign]:
        """Yield what the files hold."""
        if any(p.exists() for p in (Path(f"{self.path}.lock"), self.path.with_suffix(".lock"))):
            raise SlideError(
                f"{self.path} has a .lock beside it, so it may be half written. "
                "Let its tool finish, or remove the lock."
            )
        with ExitStack() as stack:
            try:
                if _RANKS[self.path.suffix.lower()]:
                    found = Foreign(_bare(self.path))
                else:
                    found = _from_h5(stack.enter_context(h5py.File(self.path, "r")))
                _check(found)
                if self.patches and not found.edge and not found.in_um:
                    found = _with_patches(found, self.patches)
            except (OSError, ValueError, LookupError, TypeError, EOFError) as error:
                raise SlideError(
                    f"{self.path} cannot be imported: {error}. Copy or extract it again."
                ) from None
            yield found


def find_feature_files(files: Iterable[Path]) -> dict[str, FeatureFile]:
    """Return each slide's best file among `files`. Two of one kind for a slide are refused."""
    bags, patches = defaultdict(list), {}
    for file in (file for file in files if file.suffix.lower() in _RANKS):
        if file.parent.name == "patches" or file.stem.endswith("_patches"):
            patches[file.stem.removesuffix("_patches")] = file
        elif not (file.stem.endswith("_blockmap") or file.parent.name.startswith("slide_features")):
            bags[file.stem].append(file)
    found = {}
    for slide_id, own in sorted(bags.items()):
        if problem := name_problem(slide_id):
            raise InputError(f"{str(own[0])!r} cannot give a slide's id: {problem}. Rename it.")
        best = min(_RANKS[file.suffix.lower()] for file in own)
        if len(own := [file for file in own if _RANKS[file.suffix.lower()] == best]) > 1:
            raise InputError(
                f"{some(own)} all hold the slide {slide_id}. "
                "Import the folder of one encoder at a time, or rename a file."
            )
        beside = own[0].parent.parent / "patches" / f"{slide_id}.h5"
        found[slide_id] = FeatureFile(own[0], beside if beside.exists() else patches.get(slide_id))
    return found


def _bare(path: Path) -> Any:
    if path.suffix.lower() == ".npy":
        return np.load(path, mmap_mode="r", allow_pickle=False)

    import torch

    try:
        bag = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception:  # a cut file and a refused pickle each fail in several ways
        bag = None
    if not isinstance(bag, torch.Tensor):
        raise SlideError(
            f"{path} is not a plain tensor: it is damaged, or a pickle, which wsimil does not run. "
            "Import the tool's .h5 files, or save the bag with numpy.save."
        )
    return (bag.float() if bag.dtype == torch.bfloat16 else bag).detach().numpy()


def _stated(*nodes: Any) -> dict[str, Any]:
    found = {name: value for node in nodes for name, value in node.attrs.items()}
    found = {name: v.decode() if isinstance(v, bytes) else v for name, v in found.items()}
    return {name: value for name, value in found.items() if str(value) != "None"}


def _from_h5(file: Any) -> Foreign:
    name = next((name for name in ("features", "feats") if name in file), None)
    if name is None:
        raise ValueError(f"it has no dataset 'features' or 'feats', only {some(file) or 'nothing'}")
    said = _stated(file, *(file[key] for key in (name, "coords") if key in file))
    found = Foreign(
        file[name],
        file["coords"][()].astype(np.float64) if "coords" in file else None,
        encoder=str(said.get("encoder") or said.get("extractor") or "") or None,
        provenance=Provenance.model_validate(json.loads(said["wsimil"]))
        if "wsimil" in said
        else None,
    )
    return _stamp(found, said) if name == "feats" else _in_pixels(found, said)


def _in_pixels(found: Foreign, said: Mapping[str, Any]) -> Foreign:
    if "level0_width" in said:
        found = replace(found, size=(int(said["level0_width"]), int(said["level0_height"])))
    if "target_magnification" in said:
        px, target = float(said["patch_size"]), float(said["target_magnification"])
        edge = said.get("patch_size_level0") or px * float(said["level0_magnification"]) / target
        stated = {name: float(said[name]) for name in (*_TRIDENT, "overlap") if name in said}
        return replace(found, edge=float(edge), tiles=f"{px:g} px at {target:g}×", stated=stated)
    if "patch_size" in said and ("downsample" in said or said.get("patch_level") == 0):
        downsample = float(np.ravel(said.get("downsample", 1))[0])
        return replace(found, edge=float(said["patch_size"]) * downsample)
    return found


def _stamp(found: Foreign, said: Mapping[str, Any]) -> Foreign:
    if found.coords is None or not found.coords.size:
        return found
    if um := said.get("tile_size_um") or (said.get("unit") == "um" and said.get("tile_size")):
        px = said.get("tile_size_px")
        tiling = Tiling(mpp=float(um) / int(px), tile_px=int(px)) if px else None
        return replace(found, in_um=True, edge=float(um), tiling=tiling, tiles=f"{um:g} µm")
    steps = np.concatenate([np.diff(np.unique(axis)) for axis in found.coords.T])
    if steps.size and steps.min() == 224:  # STAMP 1 counted in its tiles' own pixels
        return replace(found, coords=found.coords * 256 / 224, in_um=True, edge=256, tiles="256 µm")
    return replace(found, coords=None)  # their unit is not known


def _with_patches(found: Foreign, path: Path) -> Foreign:
    with h5py.File(path, "r") as file:
        coords, said = file["coords"][()].astype(np.float64), _stated(file["coords"])
    if found.coords is None:
        fits = len(coords) == len(found.features)
    else:
        fits = set(map(tuple, found.coords.tolist())) <= set(map(tuple, coords.tolist()))
    if not fits:
        raise SlideError(f"{path} has other tiles than the features. Move it out of the folder.")
    return _in_pixels(replace(found, coords=coords) if found.coords is None else found, said)


def _check(found: Foreign) -> None:
    shape, coords = found.features.shape, found.coords
    if 0 in shape:
        raise ValueError("it has no tiles")
    if len(shape) != 2 or found.features.dtype.kind not in "fiu":
        raise ValueError(f"it holds {found.features.dtype} of shape {shape}, not a row a tile")
    if shape[0] > limits.TILES_A_SLIDE or shape[1] > limits.FEATURES_A_TILE:
        raise ValueError(
            f"its shape {shape} is over the limit of {limits.TILES_A_SLIDE:,} tiles of "
            f"{limits.FEATURES_A_TILE:,} values"
        )
    if coords is not None and coords.shape != (shape[0], 2):
        raise ValueError(f"it has {shape[0]} tiles, but coordinates of shape {coords.shape}")
    if coords is not None and not (abs(coords) <= limits.SLIDE_EDGE_PX).all():
        raise ValueError("some of its coordinates lie outside any slide")
