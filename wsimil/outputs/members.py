"""Members' files, and the ensembles that are loaded from them."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from wsimil.models import Ensemble, Member
from wsimil.models.bag_model import BagModel
from wsimil.models.registry import make_model
from wsimil.outputs.checksums import verified_notes, write_checked
from wsimil.outputs.model import MemberRecord, cached_manifest


def save_member(
    path: Path, network: BagModel, *, mean: Tensor, std: Tensor, notes: Mapping[str, Any]
) -> None:
    """Write a member's weights and standardisation, with notes on its training."""
    tensors = {"mean": mean, "std": std, **network.state_dict()}
    write_checked(path, {name: tensor.cpu().numpy() for name, tensor in tensors.items()}, notes)


def member_notes(path: Path) -> dict[str, Any] | None:
    """Return the notes of a member's file, or None if it must be trained (again)."""
    try:
        notes = verified_notes(path)
    except (FileNotFoundError, ValueError):
        return None
    return notes if "checksum" in notes else None


def load_ensemble(folder: Path, records: Iterable[MemberRecord], device: str) -> Ensemble:
    """Load some of a model's members."""
    members = []
    for record in records:
        tensors = load_file(folder / record.file, device)
        mean, std = tensors.pop("mean"), tensors.pop("std")
        network = make_model(record.network, len(mean), len(record.shift), record.options)
        network.to(device).eval().load_state_dict(tensors)
        member = Member(
            network=network,
            mean=mean,
            std=std,
            weight=record.weight,
            scale=record.scale,
            shift=torch.tensor(record.shift, device=device),
        )
        members.append(member)
    return Ensemble(members)


@lru_cache(maxsize=8)
def cached_ensemble(folder: Path, key: str, fold: str | None, device: str) -> Ensemble:
    """Load a saved model, or one fold's members, once per worker."""
    members = cached_manifest(folder, key).members
    return load_ensemble(folder, (m for m in members if fold in (None, m.fold)), device)
