"""Check that a checkpoint fits its network. timm and torch skip the keys that do not."""

import hashlib
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from wsimil.base.errors import InputError, some

_USUAL_CLASSIFIERS = ("fc", "head", "head.fc", "classifier")


@dataclass(frozen=True, kw_only=True)
class Mismatch:
    """The keys that a network and its checkpoint do not share."""

    missing: list[str] = field(default_factory=list)
    unexpected: list[str] = field(default_factory=list)

    def prefix(self) -> str | None:
        """Return the prefix, such as 'backbone.', under which all the missing keys are found."""
        first, unexpected = self.missing[0], set(self.unexpected)
        prefixes = [key.removesuffix(first) for key in self.unexpected if key.endswith(first)]
        complete = (p for p in prefixes if all(p + key in unexpected for key in self.missing))
        return next(complete, None)


@contextmanager
def recording_mismatch() -> Iterator[Mismatch]:
    """Record the keys that do not fit any network built and loaded in this block.

    timm builds and loads a network in one call, and does not return these keys. So each module
    gets a hook as it is built. The caller decides which of the keys are errors.
    """
    mismatch, thread = Mismatch(), threading.get_ident()

    def record(_: nn.Module, keys: Any) -> None:
        mismatch.missing.extend(keys.missing_keys)
        mismatch.unexpected.extend(keys.unexpected_keys)
        keys.missing_keys.clear()
        keys.unexpected_keys.clear()

    with ExitStack() as hooks:

        def watch(parent: nn.Module, *_: object) -> None:
            if threading.get_ident() == thread:
                hooks.enter_context(parent.register_load_state_dict_post_hook(record))

        with register_module_module_registration_hook(watch):
            yield mismatch


def is_classifier(key: str, model: Any) -> bool:
    """Say whether a key belongs to a linear classifier, or to a head in its place."""
    names = model.pretrained_cfg.get("classifier") or ()
    names = [names] if isinstance(names, str) else names
    module, _, parameter = key.rpartition(".")
    is_linear = module in _USUAL_CLASSIFIERS and parameter in ("weight", "bias")
    return is_linear or any(key.startswith(f"{name}.") for name in names)


def is_cut_off(key: str, all_keys: list[str], kept_keys: Collection[str]) -> bool:
    """Say whether a key that the network lacks would lie after the stage at which it is cut."""
    parts = key.split(".")
    for depth in range(len(parts) - 1, 0, -1):
        parent = ".".join(parts[:depth]) + "."
        if siblings := [other for other in all_keys if other.startswith(parent)]:
            is_later_block = parts[depth].isdigit()
            return (siblings[-1] if is_later_block else siblings[0]) not in kept_keys
    return False


def refuse_mismatch(mismatch: Mismatch, source: str, weights: str | None) -> None:
    """Refuse a checkpoint that lacks weights, or has some left over."""
    file = weights or f"The checkpoint of {source}"
    remedy = (
        "Check that --encoder names the network that the file is for."
        if weights
        else "Check the architecture and `model_args` in its config.json."
    )
    if mismatch.missing:
        if prefix := mismatch.prefix():
            remedy = f"It has them under '{prefix}': save those keys alone, without that prefix."
        raise InputError(
            f"{file} lacks weights that the network of {source} needs "
            f"({some(mismatch.missing, 3)}), and they would be random. {remedy}"
        )
    if mismatch.unexpected:
        raise InputError(
            f"{file} has weights for which the network of {source} has no place "
            f"({some(mismatch.unexpected, 3)}), so the features could differ from the original's. "
            f"{remedy} If they were used only in training, as a projection head is, "
            "save the file without them."
        )


def weights_digest(model: nn.Module, without: Collection[str] = ()) -> str:
    """Hash a network's weights with their keys."""
    hashed = hashlib.sha256()
    for key, tensor in _weights(model, without):
        hashed.update(key.encode() + tensor.numpy().tobytes())
    return hashed.hexdigest()


def unordered_digest(model: nn.Module, without: Collection[str]) -> str:
    """Hash a network's weights without their keys, which transformers renames between releases."""
    each = (hashlib.sha256(tensor.numpy().tobytes()) for _, tensor in _weights(model, without))
    return hashlib.sha256(b"".join(sorted(hashed.digest() for hashed in each))).hexdigest()


def _weights(model: nn.Module, without: Collection[str]) -> Iterator[tuple[str, Tensor]]:
    for key, tensor in sorted(model.state_dict().items()):
        if tensor.is_floating_point() and key not in without:
            yield key, tensor.float().contiguous()
