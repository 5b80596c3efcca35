"""Build a timm model as an encoder of tiles. Its weights are never random."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

# The hub client reads this when it is imported, which timm does.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import timm
import torch
from timm.layers import SwiGLUPacked
from timm.models import load_state_dict
from timm.models._features import FeatureGetterNet
from torch import Tensor, nn

from wsimil.embedding.hub import create_from_cache_first
from wsimil.embedding.presets import PRESETS, Preset, find_preset
from wsimil.embedding.weights import Mismatch, is_classifier, is_cut_off, recording_mismatch
from wsimil.errors import InputError, SlideError, some, suggestion
from wsimil.files import digest
from wsimil.recipe import EncoderSpec

_LAYERS = {"SwiGLUPacked": SwiGLUPacked, "SiLU": nn.SiLU}
_OFFLINE = (
    "On a machine without a network, run `wsimil fetch` on one that has one and shares its home "
    "folder, or give the file with --weights."
)


class Encoder(nn.Module):
    """From tiles, (B, 3, input_px, input_px) with values 0 to 255, to features, (B, D)."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: Any, preset: Preset | None, stage: int | None) -> None:
        super().__init__()
        config = model.pretrained_cfg
        self.preset = preset or Preset(
            config["architecture"],
            config.get("license", ""),
            mean=tuple(config["mean"]),
            std=tuple(config["std"]),
            input_px=config["input_size"][-1],
        )
        self.architecture = self.preset.architecture.partition(".")[0]
        # ResNet-50's third stage is the field's baseline, from CLAM on.
        stage = 3 if stage is None and self.architecture == "resnet50" else stage
        self.stage = None if stage == -1 else stage
        self.model = model
        if self.stage is not None:
            stages = len(model.feature_info) if hasattr(model, "forward_intermediates") else 0
            if self.stage >= stages:
                raise InputError(f"--stage must be below {stages} for {self.architecture}.")
            self.model = FeatureGetterNet(model, out_indices=[self.stage])
        for name, values in (("mean", self.preset.mean), ("std", self.preset.std)):
            self.register_buffer(name, 255 * torch.tensor(values)[:, None, None], persistent=False)
        self.eval().requires_grad_(False)

    def forward(self, tiles: Tensor) -> Tensor:
        if crop := self.preset.crop_px:
            tiles = tiles[..., crop:-crop, crop:-crop]
        output = self.model((tiles - self.mean) / self.std)
        features: Tensor = (output if self.stage is None else output[0]).float()
        if features.ndim == 4:
            return features.mean((2, 3))
        if (first := self.preset.patch_tokens_from) is not None:
            return torch.cat([features[:, 0], features[:, first:].mean(1)], 1)
        return features[:, 0] if features.ndim == 3 else features

    def probe(self) -> Tensor:
        """Return two fixed tiles of noise, to measure an output or to compare two engines."""
        size = (2, 3, self.preset.input_px, self.preset.input_px)
        return torch.randint(256, size, generator=torch.Generator().manual_seed(0)).float()


def create(source: str, *, pretrained: bool, classes: int = 0) -> Any:
    """Create the timm model that a preset, a name or a folder stands for."""
    name, options = source, {}
    if preset := find_preset(source):
        hub = pretrained and preset.repository
        name = f"hf-hub:{preset.repository}" if hub else preset.architecture
        options = {key: _LAYERS.get(value, value) for key, value in preset.options.items()}
    elif Path(source).is_dir():
        name = f"local-dir:{source}"
    elif Path(source).is_file():
        raise InputError(
            f"{source} is a file, which does not say what network it is for. "
            f"Give both, as in: --encoder resnet50 --weights {source}"
        )
    elif "/" in source and ":" not in source:
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
            raise InputError(f"The encoder's folder {source} does not exist. Check the path.")
        name = f"hf-hub:{source}"
    elif ":" not in source and not timm.is_model(source):
        known = [*PRESETS, *timm.list_pretrained()]
        raise InputError(f"There is no encoder '{source}'.{suggestion(source, known)}")
    try:
        return create_from_cache_first(name, pretrained=pretrained, num_classes=classes, **options)
    except Exception as error:  # the hub client, timm and torch each have their own kinds
        remedy = _OFFLINE
        if preset and preset.repository:
            remedy = (
                f"They are gated, under {preset.licence}: ask for access to {preset.repository} "
                "on Hugging Face and run `hf auth login`, or give the file with --weights."
            )
        elif Path(source).is_dir():
            remedy = "The folder needs timm's config.json and model.safetensors."
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"The weights of {source} cannot be loaded ({cause}). {remedy}") from error


def load_encoder(
    source: str, weights: str | None, stage: int | None
) -> tuple[Encoder, EncoderSpec]:
    """Return an encoder in float32 on the CPU, and its identity."""
    with recording_mismatch() as mismatch:
        model = create(source, pretrained=weights is None)
        if weights:
            _load_file(model, weights, source)
    all_keys = list(model.state_dict())
    encoder = Encoder(model, find_preset(source), stage)  # this removes the stages that are cut off
    _refuse_mismatch(_needed_keys(mismatch, model, all_keys, source), source, weights)
    hashed = hashlib.sha256()
    for key, tensor in sorted(model.state_dict().items()):
        if tensor.is_floating_point():
            hashed.update(key.encode() + tensor.float().contiguous().numpy().tobytes())
    preset = encoder.preset
    identity = digest(hashed.hexdigest(), preset.input_px, preset.crop_px, preset.mean, preset.std)
    cut = "" if encoder.stage is None else f"-stage{encoder.stage}"
    return encoder, EncoderSpec(
        name=f"{re.sub(r'[^A-Za-z0-9_]', '_', encoder.architecture)}{cut}-{identity[:8]}",
        width=encoder(encoder.probe()[:1]).shape[1],
        source=source,
        weights=weights,
        stage=-1 if encoder.stage is None else encoder.stage,
        digest=hashed.hexdigest()[:32],
        input_px=preset.input_px,
        mean=preset.mean,
        std=preset.std,
    )


def _load_file(model: nn.Module, weights: str, source: str) -> None:
    try:
        model.load_state_dict(load_state_dict(weights), strict=False)
    except Exception as error:  # timm, torch and safetensors each have their own kinds
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{weights} cannot be loaded into {source} ({cause}). "
            "Give a .safetensors file or a plain state dict of that network."
        ) from error


def _needed_keys(mismatch: Mismatch, model: Any, all_keys: list[str], source: str) -> Mismatch:
    """Leave out the keys of the classifier and of the stages that are cut off."""
    kept = model.state_dict().keys()
    computed = dict(model.named_buffers())  # such as index tables, which older checkpoints hold
    unexpected = [
        key
        for key in mismatch.unexpected
        if not (is_classifier(key, model) or is_cut_off(key, all_keys, kept) or key in computed)
    ]
    if unexpected:  # some classifiers have more layers than timm's configuration names
        with suppress(InputError), torch.device("meta"):
            with_classifier = create(source, pretrained=False, classes=2).state_dict()
            unexpected = [key for key in unexpected if key not in with_classifier]
    return Mismatch(missing=[key for key in mismatch.missing if key in kept], unexpected=unexpected)


def _refuse_mismatch(mismatch: Mismatch, source: str, weights: str | None) -> None:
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


def load_as(spec: EncoderSpec) -> Encoder:
    """Load the encoder that made some features, and check that its weights have not changed."""
    encoder, found = load_encoder(spec.source or spec.name, spec.weights, spec.stage)
    if found.name != spec.name:
        raise SlideError(
            f"the weights of {spec.source} on this worker are {found.name}, not {spec.name}. "
            "Run `wsimil fetch`, or give the right file with --weights."
        )
    return encoder
