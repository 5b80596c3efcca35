"""A report's charts, as SVG."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import precision_recall_curve, roc_curve

from wsimil.arrays import Floats
from wsimil.outputs.metrics import FaithfulnessScores, Metrics
from wsimil.targets.class_figures import comparable_probabilities, evaluated_classes, reliability
from wsimil.targets.scored import Scored
from wsimil.training.cross_validation import LearningCurve

_STYLE: dict[Any, Any] = {
    # Okabe and Ito's colours, which colour-blind readers can tell apart.
    "axes.prop_cycle": cycler(color=["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "svg.hashsalt": "wsimil",
    "text.parse_math": False,  # a class may have dollar signs in its name
}
_UNIT = (-0.02, 1.02)


def _svg(draw: Callable[[Axes], None]) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the tables beside a chart show such names
        figure = Figure((3.3, 3.1), layout="constrained")
        draw(figure.subplots())
        text = io.BytesIO()
        figure.savefig(text, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(text.getvalue()).decode()


def _short(name: str, most: int) -> str:
    return name if len(name) <= most else f"{name[: most - 1]}…"


def _each_class(
    axes: Axes, scored: Scored, classes: Sequence[str], curve: Any, **style: Any
) -> None:
    parts = list(scored.by_fold().values()) if scored.overlapping else [scored]
    lines = {}
    for colour, c in enumerate(evaluated_classes(scored)):
        for part in (part for part in parts if 0 < (part.labels == c).mean() < 1):
            x, y = curve(part.labels == c, comparable_probabilities(part)[:, c])
            (lines[classes[c]],) = axes.plot(x, y, f"C{colour}", alpha=len(parts) ** -0.5, **style)
    axes.legend(list(lines.values()), [_short(name, 24) for name in lines], loc="lower right")
    axes.set(xlim=_UNIT, ylim=_UNIT)


def performance(scored: Scored, metrics: Metrics) -> dict[str, str]:
    """Return the charts of some predictions, by title."""
    classes, counts = metrics.classification.classes, np.array(metrics.classification.confusion)

    def roc(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], ":", color="grey")
        _each_class(axes, scored, classes, lambda y, p: roc_curve(y, p)[:2])
        axes.set(xlabel="1 − specificity", ylabel="Sensitivity")

    def precision(axes: Axes) -> None:
        def curve(y: Any, p: Any) -> Any:
            return precision_recall_curve(y, p)[1::-1]

        _each_class(axes, scored, classes, curve, drawstyle="steps-post")
        axes.set(xlabel="Recall", ylabel="Precision")

    def confusion(axes: Axes) -> None:
        shares = counts / counts.sum(1, keepdims=True).clip(min=1)
        axes.pcolormesh(*[np.arange(len(classes))] * 2, shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour)
        names = [_short(name, 16) for name in classes]
        upright = len(names) * max(map(len, names)) > 24
        axes.set_xticks(range(len(classes)), names, rotation=90 * upright)
        axes.set_yticks(range(len(classes)), names)
        axes.set(xlabel="Predicted", ylabel="Label")
        axes.invert_yaxis()

    def calibration(axes: Axes) -> None:
        stated, observed, count = reliability(scored)
        axes.plot([0, 1], [0, 1], ":", color="grey")
        axes.scatter(stated, observed, 10 + 150 * count / count.max(), clip_on=False)
        of = _short(classes[1], 24) if len(classes) == 2 else "the likeliest class"
        axes.set(xlabel=f"Probability of {of}", ylabel="Observed rate", xlim=_UNIT, ylim=_UNIT)

    charts = (
        {"ROC": roc, "Precision and recall": precision} if metrics.performance.slides["auc"] else {}
    )
    error = metrics.classification.calibration_error
    charts |= {"Confusion": confusion, f"Calibration (error {error:.3f})": calibration}
    return {title: _svg(draw) for title, draw in charts.items()}


def learning(curves: Sequence[LearningCurve]) -> dict[str, str]:
    """Return each chosen candidate's learning curves: its members' median, and the middle half."""

    def chart(members: list[LearningCurve]) -> str:
        def draw(axes: Axes) -> None:
            sides = {
                "training, with noise": [member.train_loss for member in members],
                "validation": [member.val_loss for member in members],
            }
            for label, losses in sides.items():
                low, median, high = _quartiles_by_epoch(losses)
                epochs = np.arange(1, len(median) + 1)
                (line,) = axes.plot(epochs, median, label=label, marker="." * (len(epochs) == 1))
                axes.fill_between(epochs, low, high, color=line.get_color(), alpha=0.2, lw=0)
            kept = float(np.median([member.kept_epoch for member in members]))
            axes.axvline(kept, color="grey", ls=":", label="median kept epoch")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            axes.set(xlabel="Epoch", ylabel="Loss", ylim=(0, None))
            axes.legend(loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)

        return _svg(draw)

    names = dict.fromkeys(curve.candidate for curve in curves)
    return {f"Learning: {n}": chart([c for c in curves if c.candidate == n]) for n in names}


def _quartiles_by_epoch(losses: list[list[float]]) -> Floats:
    """Return (3, epochs), for as long as half of the members train. The last few are untypical."""
    epochs = sorted(map(len, losses))[len(losses) // 2]
    by_epoch = ([own[epoch] for own in losses if epoch < len(own)] for epoch in range(epochs))
    return np.array([np.quantile(values, [0.25, 0.5, 0.75]) for values in by_epoch]).T


def dropping(faithfulness: FaithfulnessScores | None) -> dict[str, str]:
    """Return how the prediction falls as tiles are dropped, for each predicted class."""
    if not faithfulness:
        return {}

    def chart(curves: dict[str, list[float]]) -> str:
        def draw(axes: Axes) -> None:
            for name, curve in curves.items():
                axes.plot(faithfulness.shares, curve, label=name)
            axes.legend(title="Order of dropping")
            axes.set(xlabel="Share of tiles dropped", ylabel="Mean probability", ylim=_UNIT)

        return _svg(draw)

    by_class = faithfulness.by_call.items()
    return {f"{each.n} slides predicted as {name}": chart(each.curves) for name, each in by_class}
