"""GPUs that torch counts, and that may not work."""

import os

import dask
import pytest

from wsimil import InputError, WsimilError
from wsimil.cluster import allocation
from wsimil.cluster.connect import connect
from wsimil.cluster.runner import run_tasks
from wsimil.settings import Compute

KERNEL = """
import os
from wsimil.cluster import gpu

def run_kernel():
    if os.environ["CUDA_VISIBLE_DEVICES"] == "4":
        raise RuntimeError("CUDA error: no kernel image is available\\nSee the documentation")

gpu._run_kernel = run_kernel
"""


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    """The GPUs of this machine. In the workers, a kernel fails on GPU 4 alone."""
    names = []
    monkeypatch.setattr(allocation, "gpus", lambda device: names)
    (tmp_path / "kernel.py").write_text(KERNEL)
    with dask.config.set({"distributed.worker.preload": [str(tmp_path / "kernel.py")]}):
        yield names


def visible(compute):
    with connect(compute, "embed", 10) as client:
        return sorted(client.run(lambda: os.environ["CUDA_VISIBLE_DEVICES"]).values())


def test_each_gpu_that_works_gets_one_worker_and_the_other_is_named_once(gpus, warned):
    gpus += ["3", "4", "5"]
    assert visible(Compute()) == ["3", "5"]
    (warning,) = warned
    assert warning.startswith("GPU 4 cannot be used: CUDA error: no kernel image is available. ")
    assert "driver" in warning


def test_without_a_working_gpu_cuda_is_refused_and_auto_says_it_takes_the_cpu(gpus, warned):
    gpus += ["4"]
    with pytest.raises(InputError, match="GPU 4 cannot be used"):
        visible(Compute(device="cuda"))
    assert visible(Compute(workers=1)) == [""]
    assert "Continuing on the CPU" in warned[0]


def test_a_joined_worker_tries_its_gpu_and_stops_the_run_if_it_is_the_last(client):
    def work(job, task):
        from unittest.mock import patch

        with patch("torch.cuda.device_count", return_value=1):  # the real kernel then fails
            return task.device()

    with pytest.raises(WsimilError, match=r"the GPU cannot be used: .*--device cpu"):
        list(run_tasks("t", work, {"a": 1, "b": 2}, Compute(client=client), kind="model"))
