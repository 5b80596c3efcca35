"""Members' files, and the ensembles that are loaded from them."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from wsimil.models import Ensemble, Member
from wsimil.models.inputs import InputTransform
from wsimil.models.registry import make_model
from wsimil.outputs.checksums import verified_notes, write_checked
from wsimil.outputs.model import MemberRecord, cached_manifest
from wsimil.targets.objective import Objective


def save_member(path: Path, member: Member, notes: Mapping[str, Any]) -> None:
    """Write a member's input transform and weights, with notes on its training."""
    assert member.transform
    tensors = member.transform.tensors() | member.network.state_dict()
    write_checked(path, {name: tensor.cpu().numpy() for name, tensor in tensors.items()}, notes)


def member_notes(path: Path) -> dict[str, Any] | None:
    """Return the notes of a member's file, or None if it must be trained (again)."""
    try:
        notes = verified_notes(path)
    except (FileNotFoundError, ValueError):
        return None
    return notes if "checksum" in notes else None


def load_ensemble(
    folder: Path, records: Iterable[MemberRecord], objective: Objective, device: str
) -> Ensemble:
    """Load some of a model's members."""
    members, readout = [], torch.tensor(objective.readout, dtype=torch.float32, device=device)
    for record in records:
        tensors = load_file(folder / record.file, device)
        transform = InputTransform.take_from(tensors)
        network = make_model(record.network, transform.width, len(readout), record.options)
        network.to(device).eval().load_state_dict(tensors)
        member = Member(
            network=network,
            transform=transform,
            readout=readout,
            weight=record.weight,
            scale=record.scale,
            shift=torch.tensor(record.shift, device=device),
        )
        members.append(member)
    return Ensemble(members, gives_value=objective.gives_value)


@lru_cache(maxsize=8)
def cached_ensemble(folder: Path, key: str, fold: str | None, device: str) -> Ensemble:
    """Load a saved model, or one fold's members, once per worker."""
    model = cached_manifest(folder, key)
    members = (member for member in model.members if fold in (None, member.fold))
    return load_ensemble(folder, members, model.target, device)
