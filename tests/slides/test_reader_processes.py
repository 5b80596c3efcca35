import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.making import tissue, write_tiff
from tests.slides import in_reader
from wsimil import SlideError
from wsimil.slides.reader_pool import reader_pool
from wsimil.slides.reader_process import SlideFile


@pytest.fixture
def path(tmp_path):
    return write_tiff(tmp_path / "a.tif", tissue(300, 200))


def call(path, function, timeout=60):
    file = SlideFile(path=path, timeout=timeout)
    future = reader_pool(1).submit(file, lambda reader: reader.call(function, lambda: None))
    return future.result(timeout=120)


def test_a_reader_that_crashes_or_hangs_fails_its_slide_and_is_replaced(path):
    with pytest.raises(SlideError, match=r"a\.tif.*crashed.*exit status 7"):
        call(path, in_reader.crash)
    assert call(path, in_reader.width) == 300
    with pytest.raises(SlideError, match=r"a\.tif.*no progress"):
        call(path, in_reader.hang, timeout=0.2)
    assert call(path, in_reader.width) == 300


def test_a_replaced_file_is_opened_anew_and_no_file_stays_open(path):
    pid = call(path, in_reader.pid)
    assert call(write_tiff(path, tissue(400, 200)), in_reader.width) == 400
    with pytest.raises(SlideError, match="not a file"):
        call(path.with_name("absent.tif"), in_reader.width)
    assert str(path) not in [file.path for file in psutil.Process(pid).open_files()]


def test_a_library_that_looks_at_standard_input_does_not_wait_for_a_request(path):
    assert call(path, in_reader.standard_input, timeout=20) == (b"", True)


def test_a_reader_imports_neither_torch_nor_dask(path):
    assert not call(path, in_reader.modules) & {"torch", "dask", "zarr"}


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_busy_reader_ends_when_its_worker_is_killed(path):
    code = """
import pathlib, sys
from tests.slides import in_reader
from wsimil.slides.reader_process import ReaderProcess, SlideFile
reader = ReaderProcess()
reader.open(SlideFile(path=pathlib.Path(sys.argv[1]), timeout=60))
reader.call(in_reader.hang, lambda: print(flush=True))
"""
    command, root = [sys.executable, "-c", code, path], Path(__file__).parents[2]
    with psutil.Popen(command, stdout=subprocess.PIPE, cwd=root) as worker:
        worker.stdout.readline()
        (reader,) = worker.children()
        if sys.platform == "linux":
            assert not [each for each in reader.memory_maps() if each.path.startswith("/dev/shm")]
        os.kill(worker.pid, signal.SIGKILL)
    for _ in range(300):
        try:
            if reader.status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:
            return
        time.sleep(0.1)
    pytest.fail("the reader outlived its worker")
