"""The target of a task."""

from wsimil.settings import TaskName
from wsimil.targets.classes import Classes
from wsimil.targets.regression import Regression
from wsimil.targets.survival import Survival
from wsimil.targets.target import Target


def target_for(task: TaskName, classes: list[str]) -> Target:
    """Return the target. Only classification needs `classes`."""
    targets: dict[TaskName, Target] = {
        "classes": Classes(classes),
        "regression": Regression(),
        "survival": Survival(),
    }
    return targets[task]
