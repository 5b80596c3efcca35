"""Every target, by its task."""

from collections.abc import Sequence

from wsimil.settings import TaskName
from wsimil.targets.classes import Classes
from wsimil.targets.ordinal import Ordinal
from wsimil.targets.regression import Regression
from wsimil.targets.survival import Survival
from wsimil.targets.target import LabelKind, Target

_TARGETS: list[type[Target]] = [Classes, Ordinal, Regression, Survival]
TARGETS = {target.task: target for target in _TARGETS}


def target_for(task: TaskName, classes: Sequence[str]) -> Target:
    """Return a task's target. Of two `classes`, the second is the positive one."""
    return TARGETS[task].of(classes)


def usual_task(kind: LabelKind) -> TaskName:
    """Return the task that labels of this kind get, unless the user names another."""
    return next(task for task, target in TARGETS.items() if target.label_kind is kind)
