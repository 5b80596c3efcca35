"""What a loader returns, and the errors that all loaders share."""

from dataclasses import dataclass

from torch import nn

from wsimil.base.errors import InputError
from wsimil.embedding.presets import Preset

_OFFLINE = (
    "On a machine without a network, run `wsimil fetch` on one that has one and shares its home "
    "folder, or give the file with --weights."
)


@dataclass(frozen=True, kw_only=True)
class Network:
    """A network with its weights. It takes normalised tiles, and gives vectors, tokens or maps."""

    module: nn.Module
    preset: Preset
    digest: str
    """Of its weights."""
    stage: int | None = None
    code: str | None = None
    """Names any code of the user's or of a repository that it runs."""
    variant: str | None = None
    """Whatever else changes its features, and so belongs in their name."""


def cannot_load(
    source: str, error: Exception, preset: Preset | None, remedy: str = ""
) -> InputError:
    """Return the error for weights that a library has failed to fetch or read."""
    if isinstance(error, ImportError):
        remedy = "Its code needs a library that is missing here, or another version of one."
    elif preset and preset.repository:
        remedy = (
            f"They may be gated, under {preset.licence}: ask for access to {preset.repository} "
            "on Hugging Face and run `hf auth login`, or give the file with --weights."
        )
    cause = str(error).strip().partition("\n")[0]
    return InputError(f"The weights of {source} cannot be loaded ({cause}). {remedy or _OFFLINE}")
