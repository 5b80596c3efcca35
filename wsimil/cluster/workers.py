"""Which workers a cluster has."""

from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

from distributed import SpecCluster

from wsimil.base.errors import WsimilError


@dataclass(frozen=True, kw_only=True)
class Worker:
    """A connected worker."""

    name: str
    """It stays the same when a nanny restarts the worker, while the address changes."""
    address: str
    threads: int


class Workers:
    """Follows the workers of a client's cluster."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._connected: dict[str, Worker] = {}

    def connected(self) -> dict[str, Worker]:
        """Return the workers that are there now, by address."""
        try:
            if self._client.status == "running":
                if self._client.nthreads().keys() != self._connected.keys():
                    found = self._client.sync(self._client.scheduler.identity, n_workers=-1)
                    self._connected = {
                        at: _worker(at, facts) for at, facts in found["workers"].items()
                    }
                return self._connected
        except (OSError, CancelledError):
            pass
        raise WsimilError("The Dask scheduler has gone. Finished work is kept: run again.")

    def queued(self) -> int:
        """Return the number of workers that were submitted as jobs, and have not connected."""
        cluster = self._client.cluster
        if isinstance(cluster, SpecCluster) and hasattr(cluster, "job_cls"):
            return max(0, len(cluster.plan) - len(self._connected))
        return 0


def _worker(address: str, facts: dict[str, Any]) -> Worker:
    # A SLURM job that replaces another takes its name, but may run on another node.
    name = address if facts["name"] == address else f"{facts['name']} at {facts['host']}"
    return Worker(name=name, address=address, threads=facts["nthreads"])
