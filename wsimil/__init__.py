"""wsimil: from whole-slide images and a label table to a validated classifier and heatmaps.

The names here and in `wsimil.models` are the public API; every other module is private. Each is
imported on first use, so that `import wsimil` does not load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from wsimil.errors import InputError, SlideError, WsimilError

if TYPE_CHECKING:
    from wsimil.stages.check import check as check
    from wsimil.stages.dataset import Bags as Bags
    from wsimil.stages.demo import demo as demo
    from wsimil.stages.embed import embed as embed
    from wsimil.stages.embed import fetch as fetch
    from wsimil.stages.embed import tile as tile
    from wsimil.stages.evaluate import evaluate as evaluate
    from wsimil.stages.exclude import exclude as exclude
    from wsimil.stages.export import export as export
    from wsimil.stages.heatmap import heatmap as heatmap
    from wsimil.stages.import_features import import_features as import_features
    from wsimil.stages.outcome import Outcome as Outcome
    from wsimil.stages.predict import predict as predict
    from wsimil.stages.run import run as run
    from wsimil.stages.status import status as status
    from wsimil.stages.train import train as train
    from wsimil.stages.view import view as view

_STAGES = {
    **{name: name for name in ("check", "demo", "embed", "evaluate", "exclude", "heatmap")},
    **{name: name for name in ("predict", "run", "status", "train", "view")},
    **{name: name for name in ("export", "import_features")},
    "tile": "embed",
    "fetch": "embed",
    "Bags": "dataset",
    "Outcome": "outcome",
}

__all__ = ["InputError", "SlideError", "WsimilError"]
__all__ += sorted(_STAGES)


def __getattr__(name: str) -> object:
    if name not in _STAGES:
        raise AttributeError(f"module 'wsimil' has no attribute {name!r}")
    return getattr(import_module(f"wsimil.stages.{_STAGES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
