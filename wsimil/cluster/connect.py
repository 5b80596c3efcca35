"""Start a local or a SLURM cluster, or join one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distributed import Client

from wsimil.base.errors import InputError
from wsimil.cluster.local import Work as Work
from wsimil.cluster.local import local_client
from wsimil.settings import Compute

# A killed worker's connection may be found closed after its cluster has gone, with a traceback.
logging.getLogger("distributed.batched").setLevel(logging.WARNING)


@contextmanager
def connect(compute: Compute, work: Work, tasks: int, *, try_gpus: bool = True) -> Iterator[Any]:
    """Yield a client. A cluster that is started here is stopped here.

    Without `try_gpus`, even a local GPU that does not work gets a worker.
    """
    if compute.client is not None:
        yield compute.client
    elif compute.scheduler:
        with _join(compute.scheduler) as client:
            yield client
    elif compute.slurm is not None:
        from wsimil.cluster.slurm import slurm_cluster

        with (
            slurm_cluster(compute.slurm) as cluster,
            Client(cluster, set_as_default=False, timeout=15) as client,
        ):
            yield client
    else:
        with local_client(compute, work, tasks, try_gpus=try_gpus) as client:
            yield client


def _join(address: str) -> Any:
    try:
        return Client(address, set_as_default=False, timeout=15)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        remedy = (
            "Check the address, and the keys under distributed.comm.tls in Dask's configuration"
            if address.startswith("tls://")
            else "Check the address"
        )
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). "
            f"{remedy}, or leave out --scheduler to work on this machine."
        ) from None


@contextmanager
def shared(compute: Compute, work: Work, tasks: int) -> Iterator[Compute]:
    """Yield settings under which several rounds of tasks use one cluster."""
    with connect(compute, work, tasks) as client:
        yield compute.model_copy(update={"client": client})
