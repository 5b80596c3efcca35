"""Load a network's weights from a file, which may hold a whole training run around them."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from timm.models import load_state_dict
from torch import Tensor, nn

from wsimil.base.errors import InputError, some
from wsimil.embedding.weights import Mismatch

log = logging.getLogger(__name__)

_EVALUATED = re.compile(
    r"(?<![a-z])(teacher|ema|encoder_q|base_encoder|online_(encoder|network))(?![a-z])"
)
"""Of two copies, the one that is used: DINO's teacher, an average, MoCo's or BYOL's trained one."""


def load_file(model: nn.Module, weights: str, source: str) -> Mismatch:
    """Load the weights that fit, and return the keys that do not."""
    try:
        saved = dict(_flattened(load_state_dict(weights)))
        prefix = _prefix(saved, model.state_dict().keys(), weights)
        own = {key.removeprefix(prefix): saved[key] for key in saved if key.startswith(prefix)}
        keys = model.load_state_dict(own, strict=False)
    except InputError:
        raise
    except Exception as error:  # timm, torch and safetensors each have their own kinds
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{weights} cannot be loaded into {source} ({cause}). "
            "Give a .safetensors file or a plain state dict of that network."
        ) from error
    if prefix:
        log.info("The weights of %s are those under '%s' in %s.", source, prefix, weights)
    return Mismatch(missing=keys.missing_keys, unexpected=keys.unexpected_keys)


def _flattened(saved: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors of nested dictionaries, with their keys joined by dots."""
    for key, value in saved.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, Tensor):
            yield f"{prefix}{key}", value


def _prefix(saved: Collection[str], wanted: Collection[str], weights: str) -> str:
    """Return the prefix, such as 'teacher.backbone.', under which most of a network's keys lie."""
    counts = Counter(
        key[:start]
        for key in saved
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
        if key[start:] in wanted
    )
    most = max(counts.values(), default=0)
    if counts[""] == most or 2 * most < len(wanted):
        return ""
    copies = sorted(prefix for prefix, count in counts.items() if count == most)
    chosen = [prefix for prefix in copies if _EVALUATED.search(prefix.lower())] or copies
    if len(chosen) > 1:
        raise InputError(
            f"{weights} holds several copies of the network, under {some(map(repr, chosen))}. "
            "Save the one to use in a file of its own."
        )
    return chosen[0]
