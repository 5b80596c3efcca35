"""Warn of predictions that are no better than guessing."""

from wsimil.messages.warning import WarningKind, WarningRecord, warning
from wsimil.targets.scored import Figures, Interval
from wsimil.targets.target import Target


def headline_name(target: Target) -> str:
    """Return the name of the target's main figure."""
    return next(iter(target.figure_titles))


def headline(target: Target, figures: Figures) -> Interval | None:
    """Return the target's main figure."""
    return figures[headline_name(target)]


def headline_title(target: Target) -> str:
    """Return the title of the target's main figure."""
    return next(iter(target.figure_titles.values()))


def chance_warnings(target: Target, figures: Figures) -> list[WarningRecord]:
    """Warn if the headline figure's interval reaches down to chance."""
    if not (figure := headline(target, figures)) or figure.low > target.chance:
        return []
    message = (
        f"As far as these slides show, nothing was learned: the {headline_title(target)}'s "
        f"interval does not lie above {target.chance:g}, which is what guessing gives."
    )
    return [warning(WarningKind.NOTHING_LEARNED, message)]
