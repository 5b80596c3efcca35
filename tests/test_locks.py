import errno
import os

import pytest

import wsimil
from wsimil import InputError
from wsimil.files.locks import Timeout, file_lock
from wsimil.files.ownership import claim


def break_flock(monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", flock)


def test_a_lock_that_is_held_cannot_be_taken(tmp_path):
    with file_lock(tmp_path / "lock"), pytest.raises(Timeout):
        file_lock(tmp_path / "lock", timeout=0).acquire()


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_flock_is_refused_before_any_work(
    number, slides, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        break_flock(patch, number)
        with pytest.raises(InputError, match=r"store.* does not support file locks.*Lustre"):
            wsimil.tile(slides, out=tmp_path / "store")
        with pytest.raises(InputError, match="file locks"), claim(tmp_path):
            pass
    assert not (tmp_path / "store/store.json").exists()
    with claim(tmp_path):  # nothing that blocks a later run is left
        pass
