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
from sklearn.metrics import precision_recall_curve, roc_curve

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


def _each_class(
    axes: Axes, scored: Scored, classes: Sequence[str], curve: Any, **style: Any
) -> None:
    parts = list(scored.by_fold().values()) if scored.overlapping else [scored]
    lines = {}
    for colour, c in enumerate(evaluated_classes(scored)):
        for part in (part for part in parts if 0 < (part.labels == c).mean() < 1):
            x, y = curve(part.labels == c, comparable_probabilities(part)[:, c])
            (lines[classes[c]],) = axes.plot(x, y, f"C{colour}", alpha=len(parts) ** -0.5, **style)
    axes.legend(list(lines.values()), list(lines), loc="lower center")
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
        names = [name[:16] for name in classes]
        axes.set_xticks(range(len(classes)), names, rotation=0 if len(classes) < 4 else 90)
        axes.set_yticks(range(len(classes)), names)
        axes.set(xlabel="Predicted", ylabel="Label")
        axes.invert_yaxis()

    def calibration(axes: Axes) -> None:
        stated, observed, count = reliability(scored)
        axes.plot([0, 1], [0, 1], ":", color="grey")
        axes.scatter(stated, observed, 10 + 150 * count / count.max(), clip_on=False)
        of = classes[1][:24] if len(classes) == 2 else "the likeliest class"
        axes.set(xlabel=f"Probability of {of}", ylabel="Observed rate", xlim=_UNIT, ylim=_UNIT)

    charts = (
        {"ROC": roc, "Precision and recall": precision} if metrics.performance.slides["auc"] else {}
    )
    error = metrics.classification.calibration_error
    charts |= {"Confusion": confusion, f"Calibration (error {error:.3f})": calibration}
    return {title: _svg(draw) for title, draw in charts.items()}


def learning(curves: Sequence[LearningCurve]) -> dict[str, str]:
    """Return each chosen candidate's learning curves, one line for each member."""

    def chart(name: str) -> str:
        def draw(axes: Axes) -> None:
            for curve in (curve for curve in curves if curve.candidate == name):
                epochs = range(1, len(curve.val_loss) + 1)
                lines = [
                    axes.plot(epochs, losses, f"C{colour}", alpha=0.4, lw=0.9)[0]
                    for colour, losses in enumerate((curve.train_loss, curve.val_loss))
                ]
                axes.plot(curve.kept_epoch, curve.val_loss[curve.kept_epoch - 1], "C1.")
            axes.legend(lines, ["training, with noise", "validation; a dot is the kept epoch"])
            axes.set(xlabel="Epoch", ylabel="Loss", ylim=(0, None))

        return _svg(draw)

    return {f"Learning: {n}": chart(n) for n in dict.fromkeys(c.candidate for c in curves)}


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
