"""Start a local or a SLURM cluster, or join one."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from typing import Any, Literal

import dask
from distributed import Client, Nanny, Scheduler, SpecCluster

from wsimil.cluster import allocation
from wsimil.errors import InputError
from wsimil.settings import Compute

# A killed worker's connection may be found closed after its cluster has gone, with a traceback.
logging.getLogger("distributed.batched").setLevel(logging.WARNING)

Work = Literal["light", "model", "embed"]
"""light: a process a core. model: the same, or one a GPU. embed: few processes, many threads."""

_CORES_AN_EMBEDDER = 8
_BYTES_A_WORKER = 2 * 2**30
_LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
_CONFIG = {
    # Dask's own setting gives freed memory back at once, which slows inference by a third.
    "distributed.nanny.pre-spawn-environ": {
        "MALLOC_TRIM_THRESHOLD_": 2**28,
        "MALLOC_MMAP_THRESHOLD_": 2**25,
        "OMP_NUM_THREADS": 1,
        "MKL_NUM_THREADS": 1,
        "OPENBLAS_NUM_THREADS": 1,
    },
    # Tasks bound their own memory, and their results are small. Pausing could only deadlock.
    **{f"distributed.worker.memory.{step}": False for step in ("target", "spill", "pause")},
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.tick.limit": "1h",
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


@contextmanager
def connect(compute: Compute, work: Work, tasks: int) -> Iterator[Any]:
    """Yield a client. A cluster that is started here is stopped here."""
    if compute.client is not None:
        yield compute.client
        return
    with ExitStack() as stack:
        if compute.scheduler:
            target: Any = compute.scheduler
        elif compute.slurm is not None:
            target = stack.enter_context(_slurm(compute.slurm))
        else:
            target = stack.enter_context(_local(compute, work, tasks))
        try:
            client = Client(target, set_as_default=False, timeout=15)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {compute.scheduler} ({error}). "
                "Check the address, or leave out --scheduler to work on this machine."
            ) from None
        yield stack.enter_context(client)


@contextmanager
def _local(compute: Compute, work: Work, tasks: int) -> Iterator[Any]:
    cores, memory = allocation.cores(), allocation.memory()
    gpus = [] if work == "light" else allocation.gpus(compute.device)
    usual = -(-cores // _CORES_AN_EMBEDDER) if work == "embed" else cores
    count = compute.workers or len(gpus) or max(1, min(usual, memory // _BYTES_A_WORKER))
    count = min(count, tasks)
    workers = {
        index: {
            "cls": Nanny,
            "options": {
                **_LOOPBACK,
                "nthreads": max(1, (cores + index) // count) if work == "embed" else 1,
                "memory_limit": memory // count,
                "silence_logs": logging.CRITICAL,
                "env": {"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)] if gpus else ""},
            },
        }
        for index in range(count)
    }
    scheduler = {"cls": Scheduler, "options": {**_LOOPBACK, "port": 0}}
    with (
        _spawning(),
        _quiet(),
        dask.config.set(_CONFIG),
        SpecCluster(workers, scheduler, silence_logs=logging.CRITICAL) as cluster,
    ):
        try:
            yield cluster
        finally:
            # A worker would wait for its running tasks. Their files appear whole or not at all.
            for nanny in cluster.workers.values():
                if nanny.process and nanny.process.process:
                    nanny.status = type(nanny.status).closing_gracefully
                    cluster.sync(nanny.process.process.kill)


@contextmanager
def _quiet() -> Iterator[None]:
    """`silence_logs` mutes only Dask's own handler, and a script's would get all its chatter."""
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def _spawning() -> Iterator[None]:
    """Keep workers from running the user's script again, and nannies from changing our variables.

    multiprocessing does not import a main module whose spec is named `__main__`. So a script needs
    no main guard.
    """
    main, environment = sys.modules["__main__"], dict(os.environ)
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


def slurm_options(given: dict[str, Any]) -> tuple[int, dict[str, Any]]:
    """Return the number of jobs, and `SLURMCluster`'s arguments for a config's `slurm` section."""
    options = {"processes": 1, "walltime": "04:00:00", **given}
    jobs = int(options.pop("jobs", 1))
    for name in options.keys() & {"cores", "processes", "job_cpu", "death_timeout"}:
        options[name] = int(options[name])
    days, _, clock = options["walltime"].rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    if len(parts) != 3:
        raise ValueError("walltime should be HH:MM:SS or D-HH:MM:SS")
    seconds = 86400 * int(days or 0) + 3600 * parts[0] + 60 * parts[1] + parts[2]
    # Workers leave by themselves, not all at once, before SLURM would kill them.
    spare = min(300, seconds // 5)
    lifetime = ["--lifetime", f"{seconds - spare}s", "--lifetime-stagger", f"{spare // 3}s"]
    options["worker_extra_args"] = [*lifetime, *options.get("worker_extra_args", [])]
    options["job_script_prologue"] = [
        "export DASK_DISTRIBUTED__NANNY__PRE_SPAWN_ENVIRON__MALLOC_TRIM_THRESHOLD_=268435456",
        *options.get("job_script_prologue", []),
    ]
    scheduler = {"dashboard_address": "127.0.0.1:0", **options.get("scheduler_options", {})}
    return jobs, options | {"scheduler_options": scheduler}


@contextmanager
def _slurm(given: dict[str, Any]) -> Iterator[Any]:
    import shutil

    from dask_jobqueue import SLURMCluster

    try:
        jobs, options = slurm_options(given)
        if not shutil.which("sbatch"):
            raise ValueError("this machine has no sbatch")
        cluster = SLURMCluster(**options)
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"The config's slurm section cannot be used: {error}. See docs/clusters.md."
        ) from None
    with cluster:
        cluster.adapt(minimum_jobs=jobs, maximum_jobs=jobs)  # replaces the jobs that end
        yield cluster


@contextmanager
def shared(compute: Compute, work: Work, tasks: int) -> Iterator[Compute]:
    """Yield settings under which several rounds of tasks use one cluster."""
    with connect(compute, work, tasks) as client:
        yield compute.model_copy(update={"client": client})
