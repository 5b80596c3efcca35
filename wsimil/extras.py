"""Import a library that only some users need, and that an extra installs."""

import importlib
from typing import Any

from wsimil.errors import InputError, WsimilError


def import_extra(
    module: str, *, extra: str, needed_by: str, error: type[WsimilError] = InputError
) -> Any:
    """Return the module, or raise `error` with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as cause:
        raise error(
            f"{needed_by} needs {module}, which cannot be imported ({cause}). "
            f'Install it with: pip install "wsimil[{extra}]"'
        ) from None
