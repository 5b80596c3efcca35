"""Import a library that only some users need, and that an extra installs."""

import importlib
import re
import sys
from importlib.metadata import requires
from typing import Any

from wsimil.base.errors import InputError, WsimilError


def import_extra(
    module: str, *, extra: str, needed_by: str, error: type[WsimilError] = InputError
) -> Any:
    """Return the module, or raise `error` with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as cause:
        raise error(
            f"{needed_by} needs {module}, which cannot be imported ({cause}). "
            f"Install it with: {install_command(*_libraries_of(extra))}"
        ) from None


def install_command(*requirements: str) -> str:
    """Return a command that installs into wsimil's environment, whichever `pip` is on the path."""
    words = (sys.executable, "-m", "pip", "install", *requirements)
    return " ".join(f'"{word}"' if re.search(r"[^\w./\\:+@-]", word) else word for word in words)


def _libraries_of(extra: str) -> list[str]:
    """wsimil is on no package index, so a command must name the extra's libraries themselves."""
    listed = (line.partition(";") for line in requires("wsimil") or ())
    marker = rf"extra == ['\"]{extra}['\"]"
    return [library.strip() for library, _, condition in listed if re.search(marker, condition)]
