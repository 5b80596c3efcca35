"""An encoder's identity, remembered so that a run need not import timm and hash weights again."""

from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

from wsimil.errors import InputError
from wsimil.files import digest, write_text
from wsimil.store.records import EncoderCard


def cache_folder() -> Path:
    """Return the folder for what wsimil can make again. It is safe to delete."""
    return user_cache_path("wsimil")


def identify(
    source: str, weights: Path | None, stage: int | None, *, afresh: bool = False
) -> EncoderCard:
    """Return an encoder's card. The first time, this downloads and loads its weights."""
    if weights and not weights.is_file():
        raise InputError(f"The weights file {weights} does not exist. Check --weights.")
    source = source.removeprefix("local-dir:")
    local = [weights] if weights else []
    if Path(source).is_dir():
        source = str(Path(source).absolute())
        local += sorted(file for file in Path(source).iterdir() if file.is_file())
    stats = [(file, file.stat().st_size, file.stat().st_ctime_ns) for file in local]
    key = digest(source, stats, stage, version("timm"), version("wsimil"))
    path = cache_folder() / "cards" / f"{key}.json"
    if not afresh:
        with suppress(OSError, ValueError):
            return EncoderCard.model_validate_json(path.read_bytes())

    from wsimil.embedding.encoder import load_encoder

    _, card = load_encoder(source, str(weights) if weights else None, stage)
    with suppress(OSError):  # without a cache the next run is just slower
        write_text(path, card.model_dump_json())
    return card
