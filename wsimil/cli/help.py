"""A command's help: the few flags that matter first, and then the others by subject."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand

_FIRST = "Main options"
_MAIN_SETTINGS = (
    *("label_column", "patient_column", "task", "time_column", "event_column"),
    *("encoder", "model", "folds", "device"),
)


class GroupedHelp(TyperCommand):
    """Plain text, in which no flag's name is cut, however narrow the terminal."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = defaultdict(
            list, {"Arguments": [], _FIRST: []}
        )
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                subject = getattr(parameter, "rich_help_panel", None)
                if parameter.param_type_name == "argument":
                    subject = "Arguments"
                elif not subject or parameter.name in _MAIN_SETTINGS:
                    subject = _FIRST
                sections[subject].append(record)
        for subject, records in sections.items():
            if records:
                with formatter.section(subject):
                    formatter.write_dl(records)
