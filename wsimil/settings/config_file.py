"""Read a YAML file of settings."""

import re
from collections.abc import Collection
from pathlib import Path

from wsimil.base import limits
from wsimil.base.errors import InputError, suggestion


def read_config(path: Path, known: Collection[str]) -> dict[str, object]:
    """Return the values that a file sets, as text. A key that is not `known` is refused."""
    import yaml

    try:
        if path.stat().st_size > limits.CONFIG_BYTES:
            raise InputError(f"{path} is over {limits.CONFIG_BYTES} bytes. Is it a config file?")
        text = path.read_text(encoding="utf-8-sig")
        # Text pasted from a web page has no-break spaces, which YAML does not take for spaces.
        text = re.sub(r"(?m)^\xa0+|(?<=[:,-])\xa0+", lambda run: " " * len(run[0]), text)
        _check_structure(path, text)
        # BaseLoader keeps every scalar as typed, so a class called 007, no or 1e5 stays itself.
        loader = yaml.BaseLoader(text)
        root = loader.get_single_node()
        if root is None:
            return {}
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path} should hold lines like 'tile_px: 256'. Note the space.")
        pairs = [(str(key.value), loader.construct_object(node, True)) for key, node in root.value]
    except (OSError, UnicodeError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 YAML: {error}") from None
    values: dict[str, object] = {}
    for key, value in pairs:
        name = key.strip().lower().lstrip("-").replace("-", "_").replace(" ", "_")
        if name not in known:
            raise InputError(f"{path}: there is no setting '{key}'.{suggestion(name, known)}")
        if values.setdefault(name, value) != value:
            raise InputError(f"{path} sets '{name}' twice. Remove one.")
    return {name: value for name, value in values.items() if value not in ("", "null", "~")}


def _check_structure(path: Path, text: str) -> None:
    """Refuse aliases and deep nesting as soon as they are met: both make loading very slow."""
    import yaml

    depth = 0
    for event in yaml.parse(text):
        if isinstance(event, yaml.AliasEvent):
            raise InputError(f"{path} uses a YAML alias (*name). Write the value out.")
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > limits.CONFIG_DEPTH:
            raise InputError(
                f"{path} is nested over {limits.CONFIG_DEPTH} levels deep. "
                "Give each setting one value or one list, as in 'classes: [normal, tumor]'."
            )
