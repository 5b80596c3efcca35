"""Choose and identify encoders. Identities are cached, so a run need not load the weights again."""

from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

from wsimil.errors import InputError
from wsimil.files import digest, write_text
from wsimil.recipe import EncoderSpec, Recipe
from wsimil.settings import DEFAULT_ENCODER, Encoding, Inference, Settings
from wsimil.store.store import Store


def cache_folder() -> Path:
    """Return the folder for what wsimil can make again. It is safe to delete."""
    return user_cache_path("wsimil")


def identify(
    source: str, weights: Path | None, stage: int | None, *, refresh: bool = False
) -> EncoderSpec:
    """Return an encoder's spec. The first time, this downloads and loads its weights."""
    if weights and not weights.is_file():
        raise InputError(f"The weights file {weights} does not exist. Check --weights.")
    source = source.removeprefix("local-dir:")
    local = [weights] if weights else []
    if Path(source).is_dir():
        source = str(Path(source).absolute())
        local += sorted(file for file in Path(source).iterdir() if file.is_file())
    stats = [(file, file.stat().st_size, file.stat().st_ctime_ns) for file in local]
    key = digest(source, stats, stage, version("timm"), version("wsimil"))
    path = cache_folder() / "specs" / f"{key}.json"
    if not refresh:
        with suppress(OSError, ValueError):
            return EncoderSpec.model_validate_json(path.read_bytes())

    from wsimil.embedding.encoder import load_encoder

    _, spec = load_encoder(source, str(weights) if weights else None, stage)
    with suppress(OSError):  # without a cache the next run is just slower
        write_text(path, spec.model_dump_json())
    return spec


def choose_encoders(chosen: Settings, out: Path | None) -> list[EncoderSpec]:
    """Identify the encoders that were asked for; else those in the store; else the default."""
    encoding, weights = chosen[Encoding], chosen[Inference].weights
    if weights and len(encoding.encoder) > 1:
        raise InputError("--weights fits one encoder. Give the others as folders, or run twice.")
    stored = _stored_encoders(out) if out else {}
    if stored and not (encoding.given() or weights):
        return list(stored.values())
    specs = [
        stored.get(source) or identify(source, weights, encoding.stage, refresh=out is None)
        for source in encoding.encoder or [DEFAULT_ENCODER]
    ]
    return list({spec.name: spec for spec in specs}.values())


def encoder_of(recipe: Recipe, weights: Path | None, out: Path) -> EncoderSpec:
    """Return the encoder that a model was trained with, to fill the store `out` with it."""
    spec = recipe.encoder
    if not (spec.digest and spec.source and recipe.tiling):
        raise InputError(
            "This model was trained on imported features, which wsimil cannot compute. Get the new "
            "slides' features from the same tool, `wsimil import` them, and give that store."
        )
    if not weights and spec.name in _stored_encoders(out):
        return spec
    found = identify(
        spec.source, weights or (Path(spec.weights) if spec.weights else None), spec.stage
    )
    if differences := recipe.incompatibilities(None, found):
        raise InputError(
            f"The weights here give {differences[0]}. Give the model's with --weights."
        )
    return found


def _stored_encoders(out: Path) -> dict[str, EncoderSpec]:
    return Store(out).encoders() if Store.exists(out) else {}
