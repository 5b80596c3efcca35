"""Dask's settings and the workers' environment, for every cluster that wsimil starts."""

WORKER_ENVIRONMENT = {
    # Dask's own setting gives freed memory back at once, which slows inference by a third.
    "MALLOC_TRIM_THRESHOLD_": 2**28,
    "MALLOC_MMAP_THRESHOLD_": 2**25,
    "OMP_NUM_THREADS": 1,
    "MKL_NUM_THREADS": 1,
    "OPENBLAS_NUM_THREADS": 1,
}
WORKER_CONFIG: dict[str, object] = {
    # Tasks bound their own memory, and their results are small. Pausing could only deadlock.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.tick.limit": "1h",
    "distributed.worker.http.routes": [],
}
SCHEDULER_CONFIG: dict[str, object] = {"distributed.scheduler.http.routes": []}
"""Dask always opens an HTTP port, which asks for no key. Without routes it serves nothing."""
NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
