"""The one rule for deleting: wsimil replaces or removes only its own files, and never an input.

Each output directory has a hidden record of the files that wsimil wrote there, with their hashes.
A file is wsimil's own while it is recorded and unchanged. A link never is. A command does this:

    with claim(out, writes=["table.csv", "charts/roc.svg"], inputs=[labels]):
        write_csv(out / "table.csv", ...)    # as all that uses `files.atomic`, it keeps the rule
        remove(out / "stale.csv")            # nothing happens unless the file is wsimil's
        remove(out / "old")                  # wsimil's files under it, then the empty folders

`claim` locks the folder, and refuses before the work what `atomic` would refuse after it. Writing
and removing keep the rule without a claim too, as in a worker or the viewer, but only the claiming
thread knows the inputs. Caches and scratch files are written with `recorded=False`, and removed by
their exact names. Folders from releases that kept no record are adopted when they are first used.
"""

import hashlib
import json
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from wsimil.base.errors import InputError, some
from wsimil.files.adoption import DEPTH, released_files
from wsimil.files.locks import Timeout, file_lock, locked_file

log = logging.getLogger(__name__)

RECORD = ".wsimil-files"
LOCK = ".wsimil-lock"
_STATE_SUFFIXES = (".json", ".safetensors")
"""These are not for people to edit, so a changed one counts as damaged, and may be made again."""
_locked: ContextVar[frozenset[Path]] = ContextVar("locked", default=frozenset())
_inputs: ContextVar[frozenset[Path]] = ContextVar("inputs", default=frozenset())


@contextmanager
def claim(
    folder: Path,
    *,
    writes: Iterable[str | Path] = (),
    inputs: Iterable[str | os.PathLike[str] | None] = (),
    lock: bool = True,
) -> Iterator[None]:
    """Keep other runs out of `folder`, and refuse it unless the files `writes` can be written.

    The files `inputs` are neither replaced nor removed, even if wsimil wrote them. Claims may be
    nested. Stores have a lock for each slide instead, and so take `lock=False`.
    """
    with ExitStack() as stack:
        given = {Path(os.path.realpath(each)) for each in inputs if each}
        stack.callback(_inputs.reset, _inputs.set(_inputs.get() | given))
        if lock and (place := folder.resolve()) not in _locked.get():
            _lock(folder, stack)
            stack.callback(_locked.reset, _locked.set(_locked.get() | {place}))
        require_free(folder, writes)
        yield


def _lock(folder: Path, stack: ExitStack) -> None:
    new = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(file_lock(folder / LOCK, timeout=0))
    except Timeout:
        raise InputError(
            f"Another run is writing to {folder}. Wait for it to end, or choose another folder."
        ) from None
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}. Choose another.") from None
    stack.callback(_remove_if_unused, folder, new)


def _remove_if_unused(folder: Path, new: list[Path]) -> None:
    """Let a refused run leave neither its lock nor the `new` folders that it made for it."""
    with suppress(OSError):
        if [each.name for each in folder.iterdir()] == [LOCK]:
            (folder / LOCK).unlink()
            for each in new:
                each.rmdir()


def require_free(folder: Path, names: Iterable[str | Path]) -> None:
    """Refuse unless each of these files under `folder` is absent or may be replaced."""
    taken: dict[str, dict[Path, None]] = defaultdict(dict)
    for path in (folder / name for name in names):
        if obstacle := _obstacle_above(path, folder) or _obstacle(path):
            taken[obstacle[1]][obstacle[0]] = None
    if taken:
        causes = " ".join(f"{why}: {some(paths)}." for why, paths in taken.items())
        raise InputError(f"{causes} Move or rename what is in the way, or choose another folder.")


def require_subfolders(folder: Path, names: Iterable[str]) -> None:
    """Refuse if a link or a file is in the way of one of these folders for logs or scratch."""
    require_free(folder, (Path(name, ".part-any") for name in names))


def _obstacle_above(path: Path, folder: Path) -> tuple[Path, str] | None:
    for parent in (folder / each for each in path.relative_to(folder).parents[:-1]):
        if parent.is_symlink():
            return parent, "wsimil does not write through a link inside its output folder"
        if parent.is_file():
            return parent, "wsimil needs this file's name for a folder"
    return None


def _obstacle(path: Path) -> tuple[Path, str] | None:
    if not os.path.lexists(path):
        return None
    if _is_input(path):
        return path, "This run would replace its own input"
    if is_own(path):
        return None
    if _hashes(path):
        return path, "This run would replace what has been changed since wsimil wrote it"
    return path, "This run would replace what wsimil did not write"


def is_own(path: Path) -> bool:
    """Say whether wsimil wrote a file, and nobody has edited it since."""
    if path.is_symlink() or not path.is_file():
        return False
    hashes = _hashes(path)
    return bool(hashes) and (path.suffix in _STATE_SUFFIXES or _hash(path) in hashes)


def own_files(folder: Path) -> list[Path]:
    """Return wsimil's files that lie directly in a folder. A link to a folder has none."""
    if folder.is_symlink() or not folder.is_dir():
        return []
    return list(filter(is_own, sorted(folder.iterdir())))


def require_no_other_output(folder: Path, manifest: str) -> None:
    """Refuse a folder that another kind of command has written. Their reports have one name."""
    if other := [f.name for f in own_files(folder) if f.suffix == ".json" and f.name != manifest]:
        raise InputError(f"{folder} holds other work ({some(other)}). Choose another folder.")


def put_in_place(made: Path, path: Path) -> None:
    """Rename a finished file to `path`. It is recorded first, so a kill leaves it wsimil's."""
    require_free(path.parent, [path.name])
    _keep_if_changed(path)
    _record(path, _hash(made))
    made.replace(path)


def adopt(files: Iterable[Path]) -> None:
    """Record files that an earlier release wrote. The caller has made sure of that by content."""
    for file in files:
        _record(file, _hash(file))


def remove(path: Path) -> None:
    """Remove a file if it is wsimil's. Of a folder, remove such files, and itself once empty."""
    if path.is_dir() and not path.is_symlink():
        for inner in sorted(path.iterdir()):
            remove(inner)
        if [each.name for each in path.iterdir()] == [RECORD]:
            (path / RECORD).unlink()
        with suppress(OSError):
            path.rmdir()
    elif is_own(path) and not _is_input(path):
        _keep_if_changed(path)
        path.unlink(missing_ok=True)
        _record(path, None)


def _is_input(path: Path) -> bool:
    return Path(os.path.realpath(path)) in _inputs.get()


def _keep_if_changed(path: Path) -> None:
    """Set a changed JSON file aside. It is probably damaged, but somebody may have edited it."""
    if path.suffix != ".json" or not path.exists():
        return
    if (hashed := _hash(path)) not in _hashes(path):
        kept = path.rename(path.with_name(f"{path.name}.changed-{hashed[:8]}"))
        log.warning("%s was changed since wsimil wrote it, and is kept as %s.", path, kept.name)


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _entry(path: Path) -> tuple[Path, str]:
    """Return the folder whose record has a file, and its name there.

    Members are in their model's record, so that a copy of them under `members/` is the user's.
    """
    if re.fullmatch(r"members/[0-9a-f]{16}/.+\.safetensors", name := "/".join(path.parts[-3:])):
        return path.parents[2], name
    return path.parent, path.name


def _hashes(path: Path) -> set[str]:
    """Return the hashes that a file has had since it was last removed."""
    folder, name = _entry(path)
    _adopt(folder)
    record = (folder / RECORD).read_bytes() if _has_record(folder) else b""
    hashes = set()
    # A line that a kill or a full disk has cut short does not match.
    line = re.escape(f"\n[{json.dumps(name)}, ".encode()) + rb'(?:"(\w+)"|null)\]'
    for hashed in re.findall(line, record):
        if hashed:
            hashes.add(hashed.decode())
        else:
            hashes.clear()
    return hashes


def _record(path: Path, hashed: str | None) -> None:
    """Record a file's new hash, or with None that it was removed."""
    folder, name = _entry(path)
    _adopt(folder)
    _append(folder, {name: hashed})


def _has_record(folder: Path) -> bool:
    return (folder / RECORD).is_file() and (folder / RECORD).stat().st_size > 0


def _append(folder: Path, hashes: Mapping[str, str | None]) -> None:
    if (folder / RECORD).is_symlink():
        raise InputError(f"{folder / RECORD} is a link, and must be a plain file. Remove it.")
    lines = "".join(f"\n{json.dumps(entry)}" for entry in hashes.items())
    with locked_file(folder / RECORD) as file:
        file.write(lines.encode())


def _adopt(folder: Path) -> None:
    """The upgrade step: give a record to the released output that a folder is, or is a part of."""
    if _has_record(folder):
        return
    for root in (folder, *folder.absolute().parents[:DEPTH]):
        if not _has_record(root):
            by_folder: dict[Path, dict[str, str]] = defaultdict(dict)
            for file in released_files(root):
                place, name = _entry(file)
                by_folder[place][name] = _hash(file)
            # The root goes last, so that the step is repeated after a kill.
            for place in sorted(by_folder, reverse=True):
                if not _has_record(place):
                    _append(place, by_folder[place])
