"""Import a user's own class or function, named as `package.module:name`."""

import importlib
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from wsimil.base.errors import InputError, suggestion

_REFERENCE = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*")


def is_reference(text: str) -> bool:
    """Say whether text has the form `package.module:name`."""
    return _REFERENCE.fullmatch(text) is not None


def require_trust(code: str, *, needed_by: str, trusted: bool) -> None:
    """Refuse code that a stored file names, unless the user has given `--trust-code`."""
    if not trusted:
        raise InputError(
            f"{needed_by} needs to run {code}, which is not part of wsimil and could do anything "
            "on this machine. If you trust it, add --trust-code."
        )


def import_reference(reference: str) -> Callable[..., Any]:
    """Import `package.module:name`, from what is installed or else from the current folder.

    This runs the module. Call `require_trust` first, unless the user has just typed the name.
    """
    if not is_reference(reference):
        raise InputError(f"'{reference}' should have the form package.module:name.")
    module_name, name = reference.split(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except Exception as error:  # the user's code can raise anything
        raise InputError(
            f"{reference} cannot be imported ({type(error).__name__}: {error}). It must be "
            "installed, on PYTHONPATH or in the current folder, for the workers too."
        ) from error
    if not callable(found := getattr(module, name, None)):
        raise InputError(
            f"{module_name} has no class or function '{name}'.{suggestion(name, vars(module))}"
        )
    return found  # type: ignore[no-any-return]
