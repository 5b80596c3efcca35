"""The networks that are tried for `--model`."""

import inspect
from dataclasses import dataclass, field, replace
from typing import Any

from wsimil.errors import InputError, some, suggestion
from wsimil.models import NETWORKS
from wsimil.models.bag_model import BagModel
from wsimil.settings import Architecture


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A network with its options, the noise that it trains under, and how its weights start."""

    network: str
    options: dict[str, Any] = field(default_factory=dict)
    noise: float = 1.0
    start: str = "witness"

    @property
    def linear(self) -> bool:
        """Whether the network gives logits: see `BagModel.linear`."""
        return bool(getattr(NETWORKS[self.network], "linear", True))

    @property
    def short_lists(self) -> bool:
        """Whether the network can train on short lists: see `BagModel.short_lists`."""
        return bool(getattr(NETWORKS[self.network], "short_lists", False))

    @property
    def takes_projection(self) -> bool:
        """Whether a projection can be folded into the network: see `BagModel.input_weight`."""
        return bool(getattr(NETWORKS[self.network], "input_weight", None))

    def make(self, features: int, outputs: int) -> BagModel:
        """Return the network, with random weights."""
        return NETWORKS[self.network](features, outputs, **self.options)


_SHALLOW = {"widths": (256,), "dropout": 0.25}
AUTO = (
    Candidate(network="minet"),  # for a few tiles that decide
    # These two are for a signal that is spread over many tiles.
    Candidate(network="gated-attnet", options=_SHALLOW, noise=0.3, start="random"),
    Candidate(network="gattnet", options=_SHALLOW, noise=0.3, start="random"),
)


def candidates(architecture: Architecture) -> dict[str, Candidate]:
    """Return the candidates by name. All options are recorded, in case a default changes."""
    name = architecture.model
    given = {k: v for k, v in architecture.given().items() if k != "model" and v != ()}
    flags = {key: f"--{key.replace('_', '-')}" for key in given}
    if name == "auto":
        if given:
            raise InputError(f"{some(flags.values())} is for one network: choose it with --model.")
        return {candidate.network: _with_all_options(candidate) for candidate in AUTO}
    if name not in NETWORKS:
        known = ["auto", *NETWORKS]
        raise InputError(f"--model must be one of {some(known)}.{suggestion(name, known)}")
    # mi-Net learns from one tile a bag, and with a head of zeros that tile is arbitrary.
    start = given.pop("start", "random" if name == "instance" else Candidate.start)
    if odd := given.keys() - inspect.signature(NETWORKS[name]).parameters.keys():
        raise InputError(f"{name} has no {some(flags[key] for key in sorted(odd))}. Leave it out.")
    if "r" in given and given.get("pooling") != "lse":
        raise InputError("--r is for --pooling lse. Add that, or leave it out.")
    try:
        NETWORKS[name](1, **given)
    except ValueError as error:
        raise InputError(f"{name}: {error}.") from None
    return {name: _with_all_options(Candidate(network=name, options=given, start=start))}


def _with_all_options(candidate: Candidate) -> Candidate:
    parameters = inspect.signature(NETWORKS[candidate.network]).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    return replace(candidate, options=defaults | candidate.options)
