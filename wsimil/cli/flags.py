"""Turn settings into flags, so that each is declared once."""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from wsimil.settings import Group

_F = TypeVar("_F", bound=Callable[..., None])
_METAVARS = {int: "N", float: "X", Path: "PATH", str: "TEXT"}


def with_flags(groups: tuple[type[Group], ...]) -> Callable[[_F], _F]:
    """Give a command that takes `**settings` one flag for each setting, and `--config`."""

    def decorate(command: _F) -> _F:
        signature = inspect.signature(command)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        config = typer.Option(help="YAML file of settings. A flag beats it.", metavar="FILE")
        flags = {"config": _parameter("config", Annotated[Path | None, config])}
        for group in groups:
            for name, field in group.model_fields.items():
                if field.description:
                    flags[name] = _parameter(name, _flag(name, field, group.__doc__))
        command.__signature__ = signature.replace(parameters=[*own, *flags.values()])  # type: ignore[attr-defined]
        command.__annotations__ |= {name: flag.annotation for name, flag in flags.items()}
        return command

    return decorate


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
