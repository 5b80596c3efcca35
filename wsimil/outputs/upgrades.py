"""One step for each released format, which turns its JSON into that of the next.

`tests/formats` has a sample of each. A folder is upgraded as it is read, and not on the disk.
"""

from typing import Any

from wsimil.messages.warning import WarningKind

Stored = dict[str, Any]

_FORMAT_1_KINDS = {
    "no overlay: ": WarningKind.NO_OVERLAY,
    "seen in training": WarningKind.SEEN_IN_TRAINING,
    "unlike the training slides": WarningKind.OUT_OF_DISTRIBUTION,
}
"""By how a warning began."""


def model_from_1(model: Stored) -> Stored:
    """Its thresholds were always the priors, and of its networks only mi-Net gave no logits."""
    folds = {name: {"priors": fold["thresholds"]} | fold for name, fold in model["folds"].items()}
    return {"linear": model["members"][0]["network"] != "instance", **model, "folds": folds}


def model_from_2(model: Stored) -> Stored:
    """It made a call for every slide."""
    folds = {name: fold | {"learned": True} for name, fold in model["folds"].items()}
    return model | {"learned": True, "folds": folds}


def results_from_1(results: Stored) -> Stored:
    """Its warnings had no kinds."""

    def kind_of(text: str) -> WarningKind:
        kinds = (kind for start, kind in _FORMAT_1_KINDS.items() if text.startswith(start))
        return next(kinds, WarningKind.OTHER)

    rows = [{"warning_kinds": list(map(kind_of, r["warnings"]))} | r for r in results["slides"]]
    return results | {"slides": rows}


def results_from_2(results: Stored) -> Stored:
    """A row's warnings were two lists, of texts and of kinds."""

    def joined(row: Stored) -> Stored:
        pairs = zip(row["warning_kinds"], row["warnings"], strict=True)
        return row | {"warnings": [{"kind": kind, "message": text} for kind, text in pairs]}

    return results | {"slides": list(map(joined, results["slides"]))}


def metrics_from_1(metrics: Stored) -> Stored:
    """Its warnings were texts, under `doubts`. Those with kinds may stand beside them."""
    untyped = [{"kind": WarningKind.OTHER, "message": text} for text in metrics["doubts"]]
    return {"warnings": untyped} | metrics
