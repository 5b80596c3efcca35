"""Hand jobs to workers one by one, and survive the workers that die."""

import logging
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from distributed import KilledWorker

from wsimil.cluster.connect import Work, connect
from wsimil.cluster.progress import Progress, watcher
from wsimil.cluster.task import Failure, Task, attempt
from wsimil.errors import WsimilError
from wsimil.logs import report_failure
from wsimil.settings import Compute

log = logging.getLogger(__name__)

_J = TypeVar("_J")
_R = TypeVar("_R")
_ATTEMPTS = 3
_POLL_SECONDS = 0.25


def run_tasks(
    title: str,
    work: Callable[[_J, Task], _R],
    jobs: Mapping[str, _J],
    compute: Compute,
    *,
    kind: Work,
    depth: int = 1,
) -> Iterator[tuple[str, _R | Failure]]:
    """Yield each job's name and result as it ends. Without jobs, no cluster is started.

    A worker is given up to `depth` jobs at a time, and no more than it has threads.
    """
    if jobs:
        with connect(compute, kind, len(jobs)) as client:
            run = _Run(client, title=title, work=work, jobs=jobs, compute=compute, depth=depth)
            yield from run.results()


def collect_tasks(
    title: str,
    work: Callable[[_J, Task], _R],
    jobs: Mapping[str, _J],
    compute: Compute,
    *,
    kind: Work,
) -> tuple[dict[str, _R], dict[str, str]]:
    """Run all jobs, and log each failure. Returns the results and the failures, sorted by name."""
    results, failed = {}, {}
    for name, result in run_tasks(title, work, jobs, compute, kind=kind):
        if isinstance(result, Failure):
            failed[name] = report_failure(name, result.message, result.trace)
        else:
            results[name] = result
    return {name: results[name] for name in sorted(results)}, dict(sorted(failed.items()))


class _Run(Generic[_J, _R]):
    """Each task is pinned to a worker, so that Dask never retries it and kills a second one.

    The tasks of a worker that dies are tried again, each alone on a worker. That way a job that
    crashes its process is charged for it, and its neighbours are not.
    """

    def __init__(
        self,
        client: Any,
        *,
        title: str,
        work: Callable[[_J, Task], _R],
        jobs: Mapping[str, _J],
        compute: Compute,
        depth: int,
    ) -> None:
        self._client, self._work, self._jobs, self._depth = client, work, jobs, depth
        self._compute = compute.model_copy(update={"client": None})
        self._progress, self._shares = Progress(title, len(jobs)), dict[str, float]()
        self._topic = f"wsimil-{uuid.uuid4().hex}"
        self._waiting = deque(jobs)
        self._running: dict[str, tuple[Any, str]] = {}
        self._deaths = Counter[str]()
        self._wake: SimpleQueue[object] = SimpleQueue()

    def results(self) -> Iterator[tuple[str, _R | Failure]]:
        show, warn_at = watcher.get(), time.monotonic() + 30
        self._client.subscribe_topic(self._topic, self._on_progress)
        try:
            while self._waiting or self._running:
                workers = self._workers()
                if not workers and time.monotonic() > warn_at:
                    log.warning("The cluster has no workers. Waiting for one.")
                    warn_at += 600
                ended = list(self._collect(workers))
                self._submit(workers)
                self._progress.finished += len(ended)
                self._progress.partly = sum(self._shares.get(name, 0) for name in self._running)
                show(self._progress)
                yield from ended
                if self._waiting or self._running:
                    with suppress(Empty):
                        self._wake.get(timeout=_POLL_SECONDS)
        finally:
            self._progress.over = True
            show(self._progress)
            with suppress(Exception):  # the scheduler may be gone
                self._client.unsubscribe_topic(self._topic)
                for future, _ in self._running.values():
                    future.release()

    def _workers(self) -> dict[str, int]:
        try:
            if self._client.status == "running":
                return dict(self._client.nthreads())
        except (OSError, CancelledError):
            pass
        raise WsimilError("The Dask scheduler has gone. Finished work is kept: run again.")

    def _on_progress(self, event: tuple[float, tuple[str, int, float]]) -> None:
        name, tiles, self._shares[name] = event[1]
        self._progress.tiles += tiles

    def _submit(self, workers: Mapping[str, int]) -> None:
        held: dict[str, list[str]] = {address: [] for address in workers}
        for name, (_, address) in self._running.items():
            held[address].append(name)
        for slot in range(self._depth):
            for address, names in held.items():
                if not self._waiting or len(names) != slot or slot >= workers[address]:
                    continue
                if names and any(self._deaths[name] for name in (*names, self._waiting[0])):
                    continue
                names.append(name := self._waiting.popleft())
                future = self._client.submit(
                    partial(
                        attempt,
                        self._work,
                        self._jobs[name],
                        name=name,
                        topic=self._topic,
                        compute=self._compute,
                    ),
                    key=f"{self._progress.title}-{uuid.uuid4().hex}",
                    workers=[address],
                    allow_other_workers=False,
                )
                future.add_done_callback(self._wake.put)
                self._running[name] = (future, address)

    def _collect(self, workers: Mapping[str, int]) -> Iterator[tuple[str, _R | Failure]]:
        for name, (future, address) in list(self._running.items()):
            if not future.done() and address in workers:
                continue
            del self._running[name]
            try:
                yield name, self._result(future, address in workers)
            except (KilledWorker, CancelledError, TimeoutError):
                self._deaths[name] += 1
                if self._deaths[name] < _ATTEMPTS:
                    log.info("%s lost its worker, and is tried again alone.", name)
                    self._waiting.append(name)
                else:
                    cause = (
                        f"its worker crashed, ran out of memory or hung, {_ATTEMPTS} times. Check "
                        "the file, or allow more memory, wall time or --stall-timeout."
                    )
                    yield name, Failure(cause)
            future.release()

    def _result(self, future: Any, alive: bool) -> _R | Failure:
        if not alive:
            raise CancelledError
        try:
            result: _R | Failure = future.result(timeout=60)
        except (KilledWorker, CancelledError, TimeoutError):
            raise
        except Exception as error:
            return Failure(f"its worker cannot run it ({error!r}). Install this wsimil there.")
        return result
