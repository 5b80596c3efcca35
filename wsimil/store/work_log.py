"""A store's record of work: which slides are locked, which were requested, and which failed."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wsimil.files.locks import FileLock, Timeout, file_lock
from wsimil.files.writing import write_json, write_text


class BusyError(Exception):
    """Another live run is doing this slide."""


class WorkLog:
    """The folder `STORE/.work`. Deleting it between runs loses no features."""

    FOLDERS = (".work/locks", ".work/making", ".work/cache", ".work/failed")

    def __init__(self, store: Path) -> None:
        self._root = store / ".work"

    def lock(self, name: str = ".store") -> FileLock:
        """Return a lock. The system frees it when its holder dies, and only then."""
        (self._root / "locks").mkdir(parents=True, exist_ok=True)
        return file_lock(self._root / "locks" / f"{name}.lock")

    def staging_folder(self, slide_id: str) -> Path:
        """Return the folder where a claimed slide's arrays are written before they are renamed."""
        return self._root / "making" / slide_id

    def cache_file(self, key: str) -> Path:
        """Return the file for arrays that can be computed again."""
        return self._root / "cache" / f"{key}.safetensors"

    @contextmanager
    def claim(self, slide_id: str, waiting: Callable[[], None] | None) -> Iterator[None]:
        """Lock a slide. While another run has it, call `waiting`, or else raise `BusyError`."""
        lock = self.lock(slide_id)
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0.5 if waiting else 0)
            except Timeout:
                if not waiting:
                    raise BusyError from None
                waiting()
        try:
            shutil.rmtree(self.staging_folder(slide_id), ignore_errors=True)
            yield
        finally:
            shutil.rmtree(self.staging_folder(slide_id), ignore_errors=True)
            lock.release()

    def requested(self) -> tuple[set[str], set[str]]:
        """Return every slide and every encoder that a run has been asked for."""
        with suppress(FileNotFoundError, ValueError):
            slides, encoders = json.loads((self._root / "asked.json").read_bytes())
            return set(slides), set(encoders)
        return set(), set()

    def record_request(self, slides: Iterable[str], encoders: Iterable[str]) -> None:
        """Note what this run is to do, so that `status` knows what is left."""
        with self.lock():
            before = self.requested()
            both = [sorted(before[0].union(slides)), sorted(before[1].union(encoders))]
            write_json(self._root / "asked.json", both, recorded=False)

    def mark_for_prediction(self) -> None:
        """Note that `predict` made this store for itself, and so may make its bags again."""
        write_text(self._root / "for-prediction", "", recorded=False)

    def is_for_prediction(self) -> bool:
        """Say whether the store has that mark."""
        return (self._root / "for-prediction").exists()

    def failures(self) -> dict[str, str]:
        """Return the cause of each slide's latest failure, unless it has succeeded since."""
        found = {}
        for path in sorted((self._root / "failed").glob("[!.]*.txt")):
            with suppress(FileNotFoundError):
                found[path.stem] = path.read_text(encoding="utf-8", errors="replace")
        return found

    def has_failed(self, slide_id: str) -> bool:
        """Say whether the slide's latest outcome was a failure."""
        return (self._root / "failed" / f"{slide_id}.txt").exists()

    def record_outcome(self, slide_id: str, failure: str | None) -> None:
        """Record a slide's outcome. If the disk is full or read-only, only the log has it."""
        path = self._root / "failed" / f"{slide_id}.txt"
        with suppress(OSError):
            if failure:
                write_text(path, failure, recorded=False)
            else:
                path.unlink()
