import os
import signal
import subprocess
import sys
import time

import pytest
from distributed import Client, get_worker

from tests.making import cli
from wsimil import InputError, SlideError
from wsimil.cluster import allocation
from wsimil.cluster.connect import connect, slurm_options
from wsimil.cluster.runner import run_tasks
from wsimil.cluster.task import Failure
from wsimil.settings import Compute


def test_a_job_that_crashes_or_hangs_fails_alone_after_three_tries(tmp_path):
    def work(job, task):
        with (tmp_path / job).open("a") as tries:
            tries.write("x")
        if job == "crash":
            os._exit(1)
        if job == "bad":
            raise SlideError("its cause")
        time.sleep(600 if job == "hang" else 0.05)
        return job.upper()

    jobs = {name: name for name in ("a", "crash", "b", "hang", "bad", "c")}
    found = dict(
        run_tasks("t", work, jobs, Compute(workers=2, stall_timeout=2), kind="embed", depth=2)
    )
    assert [found[name] for name in ("a", "b", "c", "bad")] == ["A", "B", "C", Failure("its cause")]
    for name in ("crash", "hang"):
        assert "3 times" in found[name].message
        assert (tmp_path / name).read_text() == "xxx"


def test_a_scheduler_is_joined_by_its_address_and_left_running(client):
    def work(job, task):
        return get_worker().address

    compute = Compute(scheduler=client.scheduler.address)
    ((_, address),) = run_tasks("t", work, {"a": 1}, compute, kind="light")
    assert address in client.nthreads()
    assert address.startswith("tcp://127.0.0.1:")


def test_a_scheduler_and_workers_of_their_own_share_the_slides(slides, tmp_path):
    def start(*arguments):
        file = ["--scheduler-file", tmp_path / "scheduler.json", "--host", "127.0.0.1"]
        quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        dask = [sys.executable, "-m", "dask", *arguments, *file, *quiet]
        return subprocess.Popen(dask, stderr=subprocess.DEVNULL, start_new_session=True)

    started = [
        start("scheduler", "--port", "0"),
        start("worker", "--nworkers", "2", "--nthreads", "1"),
    ]
    try:
        with Client(scheduler_file=tmp_path / "scheduler.json", set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            ran = cli(
                "tile", slides, "--out", tmp_path / "s", "--scheduler", client.scheduler.address
            )
            assert "3 done" in ran.stderr
            assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    finally:
        for process in started:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def test_a_slurm_allocation_limits_the_cores_and_the_memory(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1024")
    assert (allocation.cores(), allocation.memory()) == (1, 2**30)


def test_each_gpu_gets_one_worker(monkeypatch):
    monkeypatch.setattr(allocation, "gpus", lambda device: ["3", "5"])
    with connect(Compute(), "embed", 10) as client:
        seen = client.run(lambda: os.environ["CUDA_VISIBLE_DEVICES"])
    assert sorted(seen.values()) == ["3", "5"]


def test_slurm_workers_leave_before_their_wall_time():
    jobs, options = slurm_options({"jobs": "4", "cores": "8", "walltime": "01:00:00"})
    assert (jobs, options["cores"]) == (4, 8)
    assert options["worker_extra_args"] == ["--lifetime", "3300s", "--lifetime-stagger", "100s"]
    bad = Compute(slurm={"walltime": "1h"})
    with pytest.raises(InputError, match="slurm section"), connect(bad, "embed", 1):
        pass
