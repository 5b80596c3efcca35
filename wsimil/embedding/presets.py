"""Encoders that need more than their timm name. A new one is one row of `PRESETS`."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Preset:
    """How to build an encoder. `act_layer` and `mlp_layer` are given by name."""

    architecture: str
    licence: str
    repository: str | None = None
    """Where gated weights lie on the Hugging Face hub. Without it, timm knows."""
    options: dict[str, Any] = field(default_factory=dict)
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    input_px: int = 224
    crop_px: int = 0
    """Border that the model's authors cut from each side of the input."""
    patch_tokens_from: int | None = None
    """Join the class token with the mean of the tokens from this one on."""


_VIT = {"img_size": 224, "init_values": 1e-5}
_SWIGLU = {**_VIT, "mlp_layer": "SwiGLUPacked", "act_layer": "SiLU"}
_UNI2 = {"depth": 24, "num_heads": 24, "embed_dim": 1536, "mlp_ratio": 2.66667 * 2}

PRESETS = {
    "clam-resnet50": Preset("resnet50.tv_in1k", "BSD-3-Clause"),
    "uni": Preset(
        "vit_large_patch16_224",
        "CC BY-NC-ND 4.0",
        "MahmoodLab/UNI",
        {**_VIT, "dynamic_img_size": True},
    ),
    "uni2-h": Preset(
        "vit_giant_patch14_224",
        "CC BY-NC-ND 4.0",
        "MahmoodLab/UNI2-h",
        {**_SWIGLU, **_UNI2, "no_embed_class": True, "reg_tokens": 8, "dynamic_img_size": True},
    ),
    "virchow2": Preset(
        "vit_huge_patch14_224",
        "CC BY-NC-ND 4.0",
        "paige-ai/Virchow2",
        {**_SWIGLU, "mlp_ratio": 5.3375, "reg_tokens": 4, "global_pool": ""},
        patch_tokens_from=5,
    ),
    "h-optimus-0": Preset(
        "vit_giant_patch14_reg4_dinov2",
        "Apache-2.0",
        "bioptimus/H-optimus-0",
        _VIT,
        mean=(0.707223, 0.578729, 0.703617),
        std=(0.211883, 0.230117, 0.177517),
    ),
    "gigapath": Preset(
        "vit_giant_patch14_dinov2",
        "Apache-2.0",
        "prov-gigapath/prov-gigapath",
        {**_VIT, "patch_size": 16},
        input_px=256,
        crop_px=16,
    ),
}


def find_preset(source: str) -> Preset | None:
    """Return the preset with this name or repository, in any letter case."""
    name = source.casefold().removeprefix("hf-hub:").removeprefix("hf_hub:")
    by_repository = {p.repository.casefold(): p for p in PRESETS.values() if p.repository}
    return PRESETS.get(name) or by_repository.get(name)
