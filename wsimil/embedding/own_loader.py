"""Load networks that come with their own code: a lab's `package.module:factory`, and CONCH."""

import importlib
from typing import Any

from torch import Tensor, nn

from wsimil.base.errors import InputError
from wsimil.base.extras import install_command
from wsimil.base.user_code import import_reference
from wsimil.embedding.checkpoints import load_file
from wsimil.embedding.network import Network, cannot_load
from wsimil.embedding.presets import Preset
from wsimil.embedding.weights import (
    Mismatch,
    recording_mismatch,
    refuse_mismatch,
    weights_digest,
)

_CONTRACT = (
    "It must return a torch module with the attributes input_px, mean and std, such as 224, "
    "(0.485, 0.456, 0.406) and (0.229, 0.224, 0.225), and may set interpolation to 'bicubic'."
)


def load_factory(reference: str, weights: str | None) -> Network:
    """Call a user's function. The caller must have made sure that it may be run."""
    factory = import_reference(reference)
    try:
        module = factory()
    except Exception as error:  # the user's code can raise anything
        raise InputError(f"{reference}() failed ({type(error).__name__}: {error}).") from error
    try:
        preset = Preset(
            reference.partition(":")[2],
            "",
            mean=_three(module.mean),
            std=_three(module.std),
            input_px=int(module.input_px),
            interpolation=getattr(module, "interpolation", "bilinear"),
        )
        if not isinstance(module, nn.Module) or preset.interpolation not in ("bilinear", "bicubic"):
            raise TypeError(f"it gave a {type(module).__name__} with {preset.interpolation}")
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{reference} is not an encoder ({error}). {_CONTRACT}") from None
    module = module.float().cpu()
    if weights:
        refuse_mismatch(load_file(module, weights, reference), reference, weights)
    return Network(module=module, preset=preset, digest=weights_digest(module), code=reference)


def _three(values: Any) -> tuple[float, float, float]:
    red, green, blue = map(float, values)
    return red, green, blue


class _Conch(nn.Module):
    """CONCH's image features before their projection, which its authors advise for MIL."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tiles: Tensor) -> Any:
        return self.model.encode_image(tiles, proj_contrast=False, normalize=False)


def load_conch(preset: Preset, weights: str | None) -> Network:
    """Load CONCH through its authors' package, which no extra can install."""
    try:
        package = importlib.import_module("conch.open_clip_custom")
    except ImportError as error:
        raise InputError(
            f"conch needs its authors' package, which cannot be imported ({error}). "
            f"Install it with: {install_command('git+https://github.com/mahmoodlab/CONCH.git')}"
        ) from None
    try:
        with recording_mismatch() as mismatch:
            model = package.create_model_from_pretrained(
                preset.architecture,
                weights or f"hf_hub:{preset.repository}",
                return_transform=False,
            )
    except Exception as error:  # the hub client and torch each have their own kinds
        raise cannot_load("conch", error, preset) from error
    # The published checkpoint lacks the parts that write captions.
    absent = [key.removeprefix("visual.") for key in mismatch.missing if key.startswith("visual.")]
    refuse_mismatch(Mismatch(missing=[k for k in absent if "caption" not in k]), "conch", weights)
    for name in [name for name, _ in model.named_children() if name != "visual"]:
        delattr(model, name)
    return Network(module=_Conch(model), preset=preset, digest=weights_digest(model.visual, absent))
