"""Hand jobs to workers one by one, and survive the workers that die or are broken."""

import logging
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from distributed import KilledWorker

from wsimil.cluster.connect import Work, connect
from wsimil.cluster.dispatch import Dispatcher
from wsimil.cluster.progress import Progress, watcher
from wsimil.cluster.task import Failure, Task, attempt
from wsimil.cluster.workers import Worker, Workers
from wsimil.messages.logs import report_failure
from wsimil.settings import Compute

log = logging.getLogger(__name__)

_J = TypeVar("_J")
_R = TypeVar("_R")
_POLL_SECONDS = 0.25
_LOST = (KilledWorker, CancelledError, TimeoutError)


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


def run_on_each_worker(
    title: str, work: Callable[[_J, Task], _R], job: _J, compute: Compute
) -> list[_R | Failure]:
    """Run one job on every worker that `compute.client` has now. Nothing is tried again."""
    workers = Workers(compute.client)
    call = _bound(work, job, name=title, topic=f"wsimil-{uuid.uuid4().hex}", compute=compute)
    futures = {at: _submit(compute.client, call, title, at) for at in workers.connected()}
    results: list[_R | Failure] = []
    for address, future in futures.items():
        while not future.done() and address in workers.connected():
            time.sleep(_POLL_SECONDS)
        try:
            results.append(_result(future, alive=address in workers.connected()))
        except _LOST:
            results.append(Failure("the worker crashed, ran out of memory or hung."))
        future.release()
    return results


class _Run(Generic[_J, _R]):
    """Carries out on Dask what a `Dispatcher` decides."""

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
        self._compute = compute
        self._workers, self._dispatcher = Workers(client), Dispatcher(jobs)
        self._progress, self._shares = Progress(title, len(jobs)), dict[str, float]()
        self._topic = f"wsimil-{uuid.uuid4().hex}"
        self._running: dict[str, tuple[Any, str]] = {}
        self._wake: SimpleQueue[object] = SimpleQueue()

    def results(self) -> Iterator[tuple[str, _R | Failure]]:
        show, warn_at = watcher.get(), time.monotonic() + 30
        self._client.subscribe_topic(self._topic, self._on_progress)
        try:
            while self._dispatcher.unfinished:
                ended = self._step()
                if not self._dispatcher.has_workers and time.monotonic() > warn_at:
                    log.warning("The cluster has no usable workers. Waiting for one.")
                    warn_at = time.monotonic() + 600
                self._progress.finished += len(ended)
                self._progress.partly = sum(self._shares.get(name, 0) for name in self._running)
                show(self._progress)
                yield from ended
                if self._dispatcher.unfinished:
                    with suppress(Empty):
                        self._wake.get(timeout=_POLL_SECONDS)
        finally:
            self._progress.over = True
            show(self._progress)
            with suppress(Exception):  # the scheduler may be gone
                self._client.unsubscribe_topic(self._topic)
                for future, _ in self._running.values():
                    future.release()

    def _on_progress(self, event: tuple[float, tuple[str, int, float]]) -> None:
        name, tiles, self._shares[name] = event[1]
        self._progress.tiles += tiles

    def _step(self) -> list[tuple[str, _R | Failure]]:
        """Collect the jobs that have ended, start others, and return the final outcomes."""
        workers = self._workers.connected()
        slots = {worker.name: min(self._depth, worker.threads) for worker in workers.values()}
        self._dispatcher.update_workers(slots, more_queued=self._workers.queued() > 0)
        done = list(self._collect(workers))
        addresses = {worker.name: worker.address for worker in workers.values()}
        for name, worker in self._dispatcher.assign():
            job, address = self._jobs[name], addresses[worker]
            call = _bound(self._work, job, name=name, topic=self._topic, compute=self._compute)
            future = _submit(self._client, call, self._progress.title, address)
            future.add_done_callback(self._wake.put)
            self._running[name] = (future, address)
        return [*done, *self._dispatcher.take_failures()]

    def _collect(self, workers: Mapping[str, Worker]) -> Iterator[tuple[str, _R]]:
        for name, (future, address) in list(self._running.items()):
            if not future.done() and address in workers:
                continue
            del self._running[name]
            try:
                result = _result(future, alive=address in workers)
            except _LOST:
                self._dispatcher.lost(name)
                continue
            finally:
                future.release()
            if isinstance(result, Failure):
                self._dispatcher.failed(name, result)
            else:
                self._dispatcher.succeeded(name)
                yield name, result


def _bound(
    work: Callable[[_J, Task], _R], job: _J, *, name: str, topic: str, compute: Compute
) -> Callable[[], _R | Failure]:
    """A client cannot be sent to a worker, and the `slurm` section may hold keys."""
    sendable = compute.model_copy(update={"client": None, "slurm": None})
    return partial(attempt, work, job, name=name, topic=topic, compute=sendable)


def _submit(client: Any, call: Callable[[], object], title: str, address: str) -> Any:
    """Pin a task to a worker, so that Dask never retries it and kills a second one."""
    key = f"{title}-{uuid.uuid4().hex}"
    return client.submit(call, key=key, workers=[address], allow_other_workers=False)


def _result(future: Any, *, alive: bool) -> Any:
    if not alive:
        raise CancelledError
    try:
        return future.result(timeout=60)
    except _LOST:
        raise
    except Exception as error:
        return Failure(f"its worker cannot run it ({error!r}). Install this wsimil there.")
