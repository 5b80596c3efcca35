"""Predictions beside their labels, and the figures that are computed from them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict

from wsimil.arrays import Floats, Texts
from wsimil.files import Record

Labels = NDArray[Any]
"""One label for each case, along the first axis."""
Flags = NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True)
class ScoredSlide:
    """One row of `Scored`."""

    id: str
    patient: str
    site: str
    fold: str
    label: Any
    values: Sequence[float] | Floats
    thresholds: Sequence[float]
    priors: Sequence[float] | None = None
    """By default, the thresholds."""


@dataclass(frozen=True, kw_only=True)
class Scored:
    """Predictions with their labels, one row for each."""

    ids: Texts
    patients: Texts
    sites: Texts
    folds: Texts
    """The fold that held the slide out, or an empty string."""
    labels: Labels
    values: Floats
    """(N, C). For classes, the probabilities."""
    thresholds: Floats
    """The thresholds of the members that made each prediction."""
    priors: Floats
    """What those members predict for a case of which nothing is known."""

    @classmethod
    def of(cls, slides: Iterable[ScoredSlide]) -> Self:
        """Gather rows into columns."""
        rows = list(slides)
        return cls(
            ids=np.array([row.id for row in rows]),
            patients=np.array([row.patient for row in rows]),
            sites=np.array([row.site for row in rows]),
            folds=np.array([row.fold for row in rows]),
            labels=np.array([row.label for row in rows]),
            values=np.array([row.values for row in rows]),
            thresholds=np.array([row.thresholds for row in rows]),
            priors=np.array([row.priors or row.thresholds for row in rows]),
        )

    def __getitem__(self, rows: NDArray[Any]) -> "Scored":
        return Scored(**{field.name: getattr(self, field.name)[rows] for field in fields(self)})

    @property
    def overlapping(self) -> bool:
        """Whether a case is tested in several folds, as in CLAM's splits. Then none are pooled."""
        return len(set(self.ids)) < len(self.ids)

    def by_fold(self) -> dict[str, "Scored"]:
        """Return each fold's rows, with fold 2 before fold 10."""
        names = sorted(set(self.folds.tolist()) - {""}, key=lambda name: (len(name), name))
        return {name: self[self.folds == name] for name in names}

    def by_patient(self) -> "Scored":
        """Average each patient's slides. A patient whose slides differ in label has no row."""
        rows = defaultdict(list)
        for row, key in enumerate(zip(self.patients, self.folds, strict=True)):
            rows[key].append(row)
        agreeing = [own for own in rows.values() if (self.labels[own] == self.labels[own[0]]).all()]
        first = self[np.array([own[0] for own in agreeing], int)]
        means = np.array([self.values[own].mean(0) for own in agreeing])
        return replace(first, ids=first.patients, values=means)


class Interval(Record):
    """A figure, with its 95 % confidence interval."""

    value: float
    low: float
    high: float

    def in_words(self, form: str = ".3f") -> str:
        return f"{self.value:{form}} (95 % interval {self.low:{form}} to {self.high:{form}})"


class Figures(Record):
    """The figures of some slides, under the names that their target gives them."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Interval | None]

    n: int
    patients: int

    def __getitem__(self, name: str) -> Interval | None:
        """Return a figure, or None if these slides do not define it."""
        return self.__pydantic_extra__.get(name)
