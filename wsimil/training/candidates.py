"""The networks that are tried for `--model`."""

import inspect
from dataclasses import dataclass, field, replace
from typing import Any

from wsimil.errors import InputError, some, suggestion
from wsimil.models import NETWORKS
from wsimil.settings import Architecture


@dataclass(frozen=True)
class Candidate:
    """A network with its options, the noise that it trains under, and how its weights start."""

    network: str
    options: dict[str, Any] = field(default_factory=dict)
    noise: float = 1.0
    start: str = "witness"


_SHALLOW = {"widths": (256,), "dropout": 0.25}
AUTO = (
    Candidate("minet"),  # for a few tiles that decide
    Candidate("gated-attnet", _SHALLOW, 0.3, "random"),  # these two for a signal that is spread
    Candidate("gattnet", _SHALLOW, 0.3, "random"),
)


def candidates(architecture: Architecture) -> dict[str, Candidate]:
    """Return the candidates by name. Options are spelt out, so a saved model outlives defaults."""
    name = architecture.model
    given = {k: v for k, v in architecture.given().items() if k != "model" and v != ()}
    flags = {key: f"--{key.replace('_', '-')}" for key in given}
    if name == "auto":
        if given:
            raise InputError(f"{some(flags.values())} is for one network: choose it with --model.")
        return {candidate.network: _spelt_out(candidate) for candidate in AUTO}
    if name not in NETWORKS:
        known = ["auto", *NETWORKS]
        raise InputError(f"--model must be one of {some(known)}.{suggestion(name, known)}")
    # mi-Net learns from one tile a bag, and with a silent head that tile is a chance one.
    start = given.pop("start", "random" if name == "instance" else Candidate.start)
    if odd := given.keys() - inspect.signature(NETWORKS[name]).parameters.keys():
        raise InputError(f"{name} has no {some(flags[key] for key in sorted(odd))}. Leave it out.")
    if "r" in given and given.get("pooling") != "lse":
        raise InputError("--r is for --pooling lse. Add that, or leave it out.")
    try:
        NETWORKS[name](1, **given)
    except ValueError as error:
        raise InputError(f"{name}: {error}.") from None
    return {name: _spelt_out(Candidate(name, given, start=start))}


def _spelt_out(candidate: Candidate) -> Candidate:
    parameters = inspect.signature(NETWORKS[candidate.network]).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    return replace(candidate, options=defaults | candidate.options)
