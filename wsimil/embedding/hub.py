"""Use weights that are in the Hugging Face cache without asking the hub about them."""

import threading
from functools import partial
from typing import Any

import timm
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
