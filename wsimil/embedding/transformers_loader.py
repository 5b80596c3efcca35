"""Load a vision model in the format of `transformers`, with its own preprocessing and pooling."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from wsimil.base.errors import InputError
from wsimil.base.extras import import_extra
from wsimil.base.user_code import require_trust
from wsimil.embedding.hub import cached_config
from wsimil.embedding.network import Network, cannot_load
from wsimil.embedding.pixels import cropped, resized
from wsimil.embedding.presets import HIBOU, Preset
from wsimil.embedding.weights import Mismatch, refuse_mismatch, unordered_digest

_UNUSED = ("pooler", "mask_token")
"""Parts that a checkpoint may lack, since they are then not run."""
_PROBE_PX = 300
_MOST_ERROR = 1.0
"""Grey levels by which our preprocessing may differ from the processor's, on average over noise."""


class _Features(nn.Module):
    """The model's pooled output, or else its tokens or maps."""

    def __init__(self, model: Any, *, pooled: bool) -> None:
        super().__init__()
        self.model, self.pooled = model, pooled
        self.has_class_token = any("cls_token" in name for name, _ in model.named_parameters())

    def forward(self, tiles: Tensor) -> Any:
        output = getattr(self.model, "get_image_features", self.model)(pixel_values=tiles)
        if isinstance(output, Tensor):
            return output
        if self.pooled and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        hidden = output.last_hidden_state
        return hidden.mean(1) if hidden.ndim == 3 and not self.has_class_token else hidden


def transformers_place(source: str, weights: str | None, preset: Preset | None) -> str | None:
    """Return the folder or repository to load, if the encoder is in this format.

    A file of `weights` stands for its folder, since the format needs the files beside it.
    """
    if preset and preset.library != "transformers":
        return None
    place = (preset and preset.repository) or source.removeprefix("hf-hub:")
    if weights and (preset or "/" in place) and _is_transformers(str(Path(weights).parent)):
        return str(Path(weights).parent)
    if not (preset or _is_transformers(place)):
        return None
    if weights:
        raise InputError(
            f"{source} is a transformers model, so {weights} needs its config.json beside it. "
            "Download the whole repository into one folder."
        )
    return place


def _is_transformers(place: str) -> bool:
    config = _config(place)
    return "model_type" in config and "architecture" not in config  # the second is timm's


def _config(place: str) -> dict[str, Any]:
    try:
        file = Path(place, "config.json") if Path(place).is_dir() else cached_config(place)
        return dict(json.loads(file.read_bytes()))
    except Exception:  # the loader that is tried next meets the same error, and explains it
        return {}


def load_transformers(source: str, place: str, preset: Preset | None, *, trusted: bool) -> Network:
    """Load from `place`. Its own code runs only if `trusted`."""
    library = import_extra("transformers", extra="transformers", needed_by=source)
    config = _config(place)
    is_hibou = _is_hibou(config, preset)
    code = (
        f"the Python code of {Path(place).name}" if "auto_map" in config and not is_hibou else None
    )
    if code:
        require_trust(code, needed_by=f"The encoder {source}", trusted=trusted)
    load = partial(_from_cache_first, place=place, trust_remote_code=bool(code))
    try:
        with _quiet(library):
            kind, options = (
                _with_registers(library, config) if is_hibou else (library.AutoModel, {})
            )
            model, keys = load(kind, dtype=torch.float32, output_loading_info=True, **options)
            needs_processor = preset is None or preset.uses_processor
            processor = load(library.AutoImageProcessor) if needs_processor else None
    except Exception as error:  # the hub client, transformers and torch each have their own kinds
        remedy = "It needs a vision model's config.json, preprocessor_config.json and weights."
        raise cannot_load(source, error, preset, remedy if Path(place).is_dir() else "") from error
    absent = [key for key in keys["missing_keys"] if any(part in key for part in _UNUSED)]
    refuse_mismatch(_mismatch(model, keys, absent), source, None)
    preset = replace(preset or Preset("", ""), architecture=model.config.model_type)
    if processor:
        preset = _as_processor_does(processor, preset, source)
    # ViT's pooler is a dense layer that its own classifier skips, and that is often untrained.
    is_dense = hasattr(getattr(model, "pooler", None), "dense")
    pooled = preset.patch_tokens_from is None and not is_dense
    pooled &= not any("pooler" in key for key in absent)
    if not pooled and hasattr(model, "pooler"):
        model.pooler = None
    return Network(
        module=_Features(model, pooled=pooled),
        preset=preset,
        digest=unordered_digest(model, without=absent),
        code=code,
        variant=f"pooled={pooled}, patch tokens from {preset.patch_tokens_from}",
    )


def _is_hibou(config: dict[str, Any], preset: Preset | None) -> bool:
    own_class = str(config.get("auto_map", {}).get("AutoModel", "")).rpartition(".")[2]
    return HIBOU in (own_class, preset and preset.architecture)


def _with_registers(library: Any, config: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Hibou is a DINOv2 with registers. Its own code for that does not run in transformers 5."""
    sizes = {
        k: v for k, v in config.items() if k not in ("model_type", "auto_map", "architectures")
    }
    return library.Dinov2WithRegistersModel, {"config": library.Dinov2WithRegistersConfig(**sizes)}


def _from_cache_first(kind: Any, *, place: str, **options: Any) -> Any:
    try:
        return kind.from_pretrained(place, local_files_only=True, **options)
    except OSError:
        if Path(place).is_dir():
            raise
    return kind.from_pretrained(place, **options)


@contextmanager
def _quiet(library: Any) -> Iterator[None]:
    """Hold back its progress bars, and its report on keys, which are checked here."""
    logging = library.utils.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _mismatch(model: Any, keys: Any, absent: list[str]) -> Mismatch:
    """Heads for tasks lie outside the model's own parts, and may be left over."""
    parts = tuple(f"{name}." for name, _ in model.named_children())
    inside = (key.removeprefix(f"{model.base_model_prefix}.") for key in keys["unexpected_keys"])
    return Mismatch(
        missing=sorted(set(keys["missing_keys"]) - set(absent)),
        unexpected=sorted(key for key in inside if key.startswith(parts) and "mask" not in key),
    )


def _as_processor_does(processor: Any, preset: Preset, source: str) -> Preset:
    """Find the resize and crop that reproduce a processor: each kind has its own rules."""
    shape, seed = (1, _PROBE_PX, _PROBE_PX, 3), torch.Generator().manual_seed(0)
    tile = torch.randint(256, shape, dtype=torch.uint8, generator=seed)
    theirs = processor(Image.fromarray(tile[0].numpy()), return_tensors="pt")["pixel_values"]
    scale = 255 * (processor.rescale_factor if getattr(processor, "do_rescale", True) else 1)
    normalises = getattr(processor, "do_normalize", False)
    mean, std = (
        (torch.tensor(value, dtype=torch.float64).expand(3) / scale).round(decimals=8)
        for value in ((processor.image_mean, processor.image_std) if normalises else (0, 1))
    )
    edge = theirs.shape[-1]
    if theirs.shape == (1, 3, edge, edge):
        wanted = 255 * (theirs * std[:, None, None] + mean[:, None, None])
        for px in range(edge, edge * 3 // 2):
            for interpolation in ("bilinear", "bicubic"):
                ours = cropped(resized(tile, px, interpolation), px - edge)
                if (ours - wanted).abs().mean() < _MOST_ERROR:
                    return replace(
                        preset,
                        mean=tuple(mean.tolist()),
                        std=tuple(std.tolist()),
                        input_px=px,
                        interpolation=interpolation,
                        crop_px=px - edge,
                    )
    raise InputError(
        f"The image processor of {source} does more than resize, crop and normalise. "
        "Wrap the model in a function of your own, and give --encoder package.module:factory."
    )
