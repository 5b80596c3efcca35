"""Members' files, and the ensembles that are made of them."""

import json
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from wsimil.files import atomic
from wsimil.models import NETWORKS, Ensemble, Member, Network
from wsimil.training.saved import MemberRecord, cached_manifest


def save_member(path: Path, network: Network, mean: Tensor, std: Tensor, notes: object) -> None:
    """Write a member's weights and standardisation, with notes on its training."""
    tensors = {"mean": mean, "std": std, **network.state_dict()}
    with atomic(path) as part:
        on_cpu = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        part.write_bytes(save(on_cpu, {"notes": json.dumps(notes)}))


def member_notes(path: Path) -> Any:
    """Return the notes of a member's file, or None if there is no whole one."""
    try:
        with safe_open(path, "numpy") as file:
            return json.loads(file.metadata()["notes"])
    except (FileNotFoundError, SafetensorError):
        return None


def load_ensemble(folder: Path, records: Iterable[MemberRecord], device: str) -> Ensemble:
    """Load some of a model's members."""
    members = []
    for record in records:
        tensors = load_file(folder / record.file, device)
        mean, std = tensors.pop("mean"), tensors.pop("std")
        network = NETWORKS[record.network](len(mean), len(record.shift), **record.options)
        network.to(device).eval().load_state_dict(tensors)
        shift = torch.tensor(record.shift, device=device)
        members.append(Member(network, mean, std, record.weight, record.scale, shift))
    return Ensemble(members)


@lru_cache(maxsize=8)
def cached_ensemble(folder: Path, key: str, fold: str | None, device: str) -> Ensemble:
    """Load a saved model, or one fold's members, once a worker."""
    members = cached_manifest(folder, key).members
    return load_ensemble(folder, (m for m in members if fold in (None, m.fold)), device)
