"""A task's life on its worker."""

import faulthandler
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from distributed import get_worker

from wsimil.base.errors import WsimilError
from wsimil.cluster import allocation, gpu
from wsimil.settings import Compute

_J = TypeVar("_J")
_R = TypeVar("_R")
_running: set["Task"] = set()
_watchdog = threading.Lock()


@dataclass(frozen=True)
class Failure:
    """Why a task has no result."""

    message: str
    trace: str = ""
    place: str = field(default="", kw_only=True, compare=False)
    """The worker's machine, GPU and SLURM job."""
    worker_unusable: bool = field(default=False, kw_only=True)


class UnusableWorkerError(WsimilError):
    """This worker can do no job of this kind, and another worker may."""


class Task:
    """What a running task may use, and how it reports progress."""

    def __init__(self, name: str, topic: str, compute: Compute) -> None:
        self._worker: Any = get_worker()
        self._name, self._topic, self._compute = name, topic, compute
        self._tiles, self._share, self._reported_at = 0, 0.0, 0.0
        self.cores: int = self._worker.state.nthreads
        self.memory: int = self._worker.memory_manager.memory_limit or allocation.memory()

    def device(self) -> str:
        """Return 'cuda' or 'cpu'. The first call tries the GPU with a small kernel."""
        if self._compute.device == "cpu":
            return "cpu"

        import torch

        if torch.cuda.device_count():
            if problem := gpu.gpu_problem():
                raise UnusableWorkerError(f"the GPU cannot be used: {problem}. {gpu.REMEDY}")
            return "cuda"
        if self._compute.device == "cuda":
            raise UnusableWorkerError("there is no GPU for --device cuda. Give its job one.")
        return "cpu"

    def use_one_thread(self) -> None:
        """Make torch's results repeatable: the order of its sums follows the number of threads."""
        import torch

        torch.set_num_threads(1)

    def tick(self, tiles: int = 0, share: float = 0) -> None:
        """Report progress: tiles done since the last call, and the share of the task so far."""
        self._tiles, self._share = self._tiles + tiles, max(share, self._share)
        if time.monotonic() - self._reported_at > 0.25:
            self.send_progress()

    def send_progress(self) -> None:
        """Send the progress, and restart the watchdog."""
        self._reported_at = time.monotonic()
        if self._tiles or self._share:
            self._worker.log_event(self._topic, (self._name, self._tiles, self._share))
        self._tiles = 0
        # This watchdog works while native code holds the interpreter. It ends the process, so it
        # is set only where a nanny starts another.
        if self._worker.nanny and sys.__stderr__:
            with _watchdog:
                if _running:
                    timeout = self._compute.stall_timeout
                    faulthandler.dump_traceback_later(timeout, exit=True, file=sys.__stderr__)
                else:
                    faulthandler.cancel_dump_traceback_later()


def attempt(
    work: Callable[[_J, Task], _R], job: _J, *, name: str, topic: str, compute: Compute
) -> _R | Failure:
    """Do one job. Any exception becomes a `Failure`, so that the other jobs go on."""
    task = Task(name, topic, compute)
    _running.add(task)
    task.send_progress()
    try:
        return work(job, task)
    except WsimilError as error:
        unusable = isinstance(error, UnusableWorkerError)
        return Failure(str(error), place=allocation.place(), worker_unusable=unusable)
    except OSError as error:
        message = f"{error}. Check the disk's space and rights, and run again."
        return Failure(message, place=allocation.place())
    except Exception as error:
        message = f"unexpected {type(error).__name__}: {error}. The run's log has the trace."
        return Failure(message, traceback.format_exc(), place=allocation.place())
    finally:
        _running.discard(task)
        task.send_progress()
