"""The models that are tried for `--model`."""

import inspect
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from wsimil.errors import InputError, WsimilError, some, suggestion
from wsimil.files import digest
from wsimil.models import Network
from wsimil.models.bag_model import BagModel
from wsimil.models.registry import LINEAR, built_in_models, make_model, model_factory
from wsimil.settings import Architecture, Fitting, Settings
from wsimil.user_code import is_reference

_ALIASES = {"abmil": "gated-attnet", "clam": "clam-sb", "clam_sb": "clam-sb"}
_AS_PUBLISHED = ("clam-sb", "transmil")
"""These train without our noise or start, and at their papers' learning rate."""
_PUBLISHED_RATE = 2e-4
_TRIED_FEATURES = 16


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A network with its options, the noise that it trains under, and how its weights start."""

    network: str
    options: dict[str, Any] = field(default_factory=dict)
    noise: float = 1.0
    start: str = "witness"

    @property
    def is_ridge(self) -> bool:
        """Whether it is fitted to the bags' means, and not by gradient steps."""
        return self.network == LINEAR

    @property
    def short_lists(self) -> bool:
        """Whether the network can train on short lists: see `BagModel.short_lists`."""
        return bool(getattr(model_factory(self.network), "short_lists", False))

    @property
    def identity(self) -> tuple[object, ...]:
        """What decides its members. For a user's class, that includes its module's text."""
        module = (
            inspect.getmodule(model_factory(self.network)) if is_reference(self.network) else None
        )
        code = (digest(Path(inspect.getfile(module)).read_bytes()),) if module else ()
        return (self.network, self.options, self.noise, self.start, *code)

    def make(self, features: int, outputs: int) -> BagModel:
        """Return the network, with random weights."""
        return make_model(self.network, features, outputs, self.options)


_SHALLOW = {"widths": (256,), "dropout": 0.25}
_RIDGE = Candidate(network=LINEAR, noise=0, start="random")
AUTO = (
    Candidate(network="minet"),  # for a few tiles that decide
    # These two are for a signal that is spread over many tiles.
    Candidate(network="gated-attnet", options=_SHALLOW, noise=0.3, start="random"),
    Candidate(network="gattnet", options=_SHALLOW, noise=0.3, start="random"),
    _RIDGE,  # for one that is also weak
)


def candidates(architecture: Architecture) -> dict[str, Candidate]:
    """Return the candidates by name. All options are recorded, in case a default changes."""
    name = _ALIASES.get(architecture.model, architecture.model)
    given = {k: v for k, v in architecture.given().items() if k != "model" and v != ()}
    flags = {key: f"--{key.replace('_', '-')}" for key in given}
    if name == "auto":
        if given:
            raise InputError(f"{some(flags.values())} is for one network: choose it with --model.")
        return {candidate.network: _with_all_options(candidate) for candidate in AUTO}
    if not is_reference(name) and name not in built_in_models():
        known = ["auto", *built_in_models()]
        raise InputError(
            f"--model must be one of {some(known, 20)}, or package.module:Class."
            f"{suggestion(name, known)}"
        )
    as_given = name in (*_AS_PUBLISHED, LINEAR) or is_reference(name)
    # mi-Net learns from one tile a bag, and with a head of zeros that tile is arbitrary.
    start = given.pop("start", "random" if as_given or name == "instance" else Candidate.start)
    if odd := given.keys() - inspect.signature(model_factory(name)).parameters.keys():
        raise InputError(f"{name} has no {some(flags[key] for key in sorted(odd))}. Leave it out.")
    if "r" in given and given.get("pooling") != "lse":
        raise InputError("--r is for --pooling lse. Add that, or leave it out.")
    candidate = Candidate(network=name, options=given, start=start, noise=0 if as_given else 1.0)
    network = _tried(candidate)
    if start == "witness" and (candidate.is_ridge or not isinstance(network, Network)):
        raise InputError(f"{name} cannot start from witnesses. Leave out --start.")
    if is_reference(name):  # its defaults need not be plain values, and its name names files
        return {name.replace(":", "."): candidate}
    return {name: _with_all_options(candidate)}


def fitting_for(chosen: Settings) -> Fitting:
    """Return the training settings, with the chosen model's own defaults."""
    name = chosen[Architecture].model
    published = _ALIASES.get(name, name) in _AS_PUBLISHED
    return chosen.with_defaults({"learning_rate": _PUBLISHED_RATE} if published else {})[Fitting]


def _tried(candidate: Candidate) -> BagModel:
    """Build a small network and run it, so that a fault shows before any work is done."""
    try:
        network = candidate.make(_TRIED_FEATURES, 3).eval()
        with torch.no_grad():
            shape = network.run(torch.ones(1, 5, _TRIED_FEATURES)).outputs.shape
    except WsimilError:
        raise
    except Exception as error:  # a user's own class can raise anything
        remedy = (
            " See docs/networks.md for its interface." if is_reference(candidate.network) else ""
        )
        raise InputError(f"{candidate.network}: {error}.{remedy}") from error
    if shape[-1] != 3:
        raise InputError(
            f"{candidate.network} gave {shape[-1]} outputs for one bag, when built for 3. "
            "It must take (features, classes), and map a bag (1, K, features) to (1, classes)."
        )
    return network


def _with_all_options(candidate: Candidate) -> Candidate:
    parameters = inspect.signature(model_factory(candidate.network)).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    return replace(candidate, options=defaults | candidate.options)
