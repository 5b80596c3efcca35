"""Use weights that are in the Hugging Face cache without asking the hub about them."""

import threading
from functools import partial
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download
from timm.models import _hub

_replacing = threading.Lock()


def create_from_cache_first(name: str, **options: Any) -> Any:
    """Create a timm model, and contact the hub only if a file is not in the cache.

    The hub's client asks for a newer version first, and a node without a network waits long for
    the answer. timm has no argument against that, so its download function is replaced meanwhile.
    """
    with _replacing:
        download = _hub.hf_hub_download
        _hub.hf_hub_download = partial(download, local_files_only=True)
        try:
            return timm.create_model(name, **options)
        except FileNotFoundError:
            pass
        finally:
            _hub.hf_hub_download = download
    return timm.create_model(name, **options)


def cached_config(repository: str) -> Path:
    """Return a repository's config.json. A name without an owner is timm's, so has none."""
    if "/" not in repository:
        raise FileNotFoundError(repository)
    try:
        return Path(hf_hub_download(repository, "config.json", local_files_only=True))
    except FileNotFoundError:
        return Path(hf_hub_download(repository, "config.json"))
