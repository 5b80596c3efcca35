"""What a results folder holds already, and which of it a new prediction keeps."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from wsimil.base.errors import InputError, counted
from wsimil.cohort.cohort import Cohort
from wsimil.cohort.labels import Entry, LabelRequest
from wsimil.files.ownership import remove
from wsimil.files.records import possible_locations
from wsimil.messages.warning import WarningKind, warning
from wsimil.outputs import keys
from wsimil.outputs.drawings import remove_result
from wsimil.outputs.results import Prediction, ResultsManifest, SlideResult
from wsimil.settings import Labelling
from wsimil.store.bag_set import BagSet

log = logging.getLogger(__name__)

_INTERRUPTED = "its prediction was interrupted. Run `wsimil predict` on it again."


@dataclass(frozen=True, kw_only=True)
class EarlierResults:
    """The manifest that was in `out` when its lock was taken, if there was one."""

    out: Path
    kept: ResultsManifest | None = None
    """From the same model, so the run adds to it."""
    superseded: ResultsManifest | None = None
    """From another model, or from this one before it was retrained."""
    replace: bool = False

    @classmethod
    def read(cls, out: Path, *, model: Path, key: str | None, replace: bool) -> Self:
        """Read them, or refuse results that are neither from `model` nor to be replaced."""
        if not (out / ResultsManifest.FILE).exists():
            return cls(out=out, replace=replace)
        found = ResultsManifest.read(out)
        if found.model_key != key and not replace:
            place = next(possible_locations(Path(found.model), out), Path(found.model))
            if place.resolve() != model.resolve():
                raise InputError(
                    f"{out} holds the results of another model, {found.model}. Choose another "
                    "folder, or give --replace to discard them. Reviews are kept."
                )
        return cls(out=out, kept=found, replace=replace).for_model(key)

    def for_model(self, key: str | None) -> Self:
        """Return them as they stand to the model that has this key."""
        found = self.kept or self.superseded
        is_same = found is not None and found.model_key == key
        return replace(self, kept=found if is_same else None, superseded=None if is_same else found)

    @property
    def rows(self) -> dict[str, Prediction]:
        """The same model's rows, by slide."""
        return {row.slide_id: row for row in self.kept.slides} if self.kept else {}

    def check_scans(self, features: BagSet) -> None:
        """Refuse to replace a slide's result with that of another scan of the same name."""
        if self.replace:
            return
        rows = (row for slide_id, row in self.rows.items() if slide_id in features.bags)
        if others := [row.slide_id for row in rows if self._is_other_scan(row, features)]:
            raise InputError(
                f"{counted(f'{self.out} has results of other scans with the same ids', others)} "
                "Choose another folder, or give --replace to discard them."
            )

    def _is_other_scan(self, row: Prediction, features: BagSet) -> bool:
        result, slide = SlideResult.read(self.out / row.slide_id), features.bags[row.slide_id].slide
        if not (result and self.kept):
            return False
        if result.fingerprint and slide.fingerprint:
            return result.fingerprint != slide.fingerprint and result.path != slide.path
        # Of imported bags, only the features tell.
        if self.kept.find_store(self.out, row).resolve() == features.store.root.resolve():
            return False
        bags = {each: features.bags[each] for each in result.bag if each in features.bags}
        return result.key != keys.prediction_key(self.kept.model_key, result.fold, bags)

    def labels_with(self, cohort: Cohort | None, ids: Collection[str]) -> Cohort | None:
        """Add the earlier rows' labels to a table's. For the slides `ids`, a table alone counts."""
        listed = {*cohort.entries, *ids} if cohort else set()
        rows = [
            row
            for slide_id, row in self.rows.items()
            if slide_id not in listed and (row.label or row.patient_id or row.site)
        ]
        if not rows:
            return cohort
        cohort = cohort or self._empty_cohort(rows)
        columns = cohort.request.labelling.subgroups
        entries = {row.slide_id: _entry(row, columns) for row in rows} | cohort.entries
        return replace(
            cohort,
            entries=dict(sorted(entries.items())),
            has_patients=cohort.has_patients or any(row.patient_id for row in rows),
            notes=[*cohort.notes, f"{len(rows):,} slides have their labels from earlier runs."],
            slide_ids=sorted({*cohort.slide_ids, *entries}),
        )

    def _empty_cohort(self, rows: list[Prediction]) -> Cohort:
        assert self.kept
        columns = tuple(dict.fromkeys(name for row in rows for name in row.subgroups))
        return Cohort(
            entries={},
            request=LabelRequest(labelling=Labelling(subgroups=columns), task=self.kept.task),
            label_columns={},
            has_patients=False,
            notes=[],
            left_over=[],
            absent=[],
            slide_ids=[],
            without_patient=[],
            label_warnings=[],
        )

    def make_way(self, ids: Collection[str], redone: Collection[str]) -> None:
        """Prepare the folder for the slides `ids`, of which those in `redone` are predicted anew.

        If the run is then killed, `results.json` still has every row that holds, and every label.
        """
        if self.superseded:
            self._discard(self.superseded, ids)
        stale = [s for s, row in self.rows.items() if s in redone and row.status == "done"]
        if self.kept and stale:
            self._remove_evaluation()
            rows = [_interrupted(row) if s in stale else row for s, row in self.rows.items()]
            self.kept.model_copy(update={"slides": rows}).write(self.out)
            log.info(
                "%s", counted("Predicted again, since their features or members differ", stale)
            )

    def remove_stale_evaluation(self, results: ResultsManifest) -> None:
        """Remove what `evaluate` wrote, unless the earlier slides' results and labels all stand."""
        now = {row.slide_id: (row.label, row.prediction) for row in results.slides}
        if not self.kept or any(
            now[row.slide_id] != (row.label, row.prediction) for row in self.kept.predicted
        ):
            self._remove_evaluation()

    def _remove_evaluation(self) -> None:
        for name in ("evaluation.json", "evaluation.csv"):
            remove(self.out / name)

    def _discard(self, old: ResultsManifest, ids: Collection[str]) -> None:
        why = "as --replace asks" if self.replace else "since it has been retrained"
        log.warning("The results of the model %s are replaced, %s. Reviews stay.", old.model, why)
        if others := [row.slide_id for row in old.slides if row.slide_id not in ids]:
            log.warning("%s", counted("Not predicted now, and so no longer in the tables", others))
        for slide_id in others if self.replace else ():
            remove_result(self.out / slide_id)
        remove(self.out / ResultsManifest.FILE)


def _entry(row: Prediction, subgroups: tuple[str, ...]) -> Entry:
    return Entry(
        row=0,
        slide=row.slide_id,
        patient=row.patient_id or row.slide_id,
        group=row.group or row.patient_id or row.slide_id,
        label=row.label,
        site=row.site,
        fold="",
        subgroups=tuple(row.subgroups.get(name, "") for name in subgroups),
    )


def _interrupted(row: Prediction) -> Prediction:
    from_table = row.model_dump(include={"slide_id", "patient_id", "label", "site", "subgroups"})
    cause = warning(WarningKind.FAILED, _INTERRUPTED)
    return Prediction(status="failed", **from_table).model_copy(update={"warnings": [cause]})
