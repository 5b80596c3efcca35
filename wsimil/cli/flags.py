"""Turn settings into flags, so that each is declared once."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from wsimil import settings

_METAVARS = {int: "N", float: "X", Path: "PATH", str: "TEXT"}


def flags_for(name: str) -> list[inspect.Parameter]:
    """Return what stands for a command's `**settings`: `--config`, and a flag for each setting."""
    config = typer.Option(help="YAML file of settings. A flag beats it.", metavar="FILE")
    flags = {"config": _parameter("config", Annotated[Path | None, config])}
    for group in settings.COMMANDS[name]:
        for key, field in group.model_fields.items():
            if field.description:
                flags[key] = _parameter(key, _flag(key, field, group.__doc__))
    return list(flags.values())


def _parameter(name: str, kind: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)


def _leaves(kind: Any) -> Iterator[Any]:
    parts = get_args(kind)[:1] if get_origin(kind) is Annotated else get_args(kind)
    if not parts and kind not in (type(None), ...):
        yield kind
    for part in parts:
        yield from _leaves(part)


def _flag(name: str, field: FieldInfo, panel: str | None) -> Any:
    """Values stay text: the settings check them, and so a flag and a file get one message."""
    leaves, flag = list(_leaves(field.annotation)), name.replace("_", "-")
    shown = field.default not in (None, ()) and leaves != [bool] and field.default != "auto"
    text = f"{field.description} Default: {field.default}." if shown else field.description
    if leaves == [bool]:
        switch = typer.Option(f"--{flag}/--no-{flag}", help=text, rich_help_panel=panel)
        return Annotated[bool | None, switch]
    metavar = _METAVARS.get(leaves[0]) or "|".join(leaves)
    option = typer.Option(f"--{flag}", help=text, metavar=metavar, rich_help_panel=panel)
    if get_origin(field.annotation) is tuple:
        return Annotated[list[str] | None, option]
    return Annotated[str | None, option]
