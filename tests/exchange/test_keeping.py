"""Neither `import` nor `export` loses a bag or a file."""

import os
import shutil

import h5py
import numpy as np
import pytest

import wsimil
from wsimil import InputError
from wsimil.files.ownership import LOCK
from wsimil.store.store import Store

FIRST, SECOND = np.random.default_rng(0).random((2, 4, 8)).astype(np.float32)
COORDS = 256 * np.argwhere(np.ones((2, 2)))


def write(path, features, coords=COORDS):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(features=features, coords=coords[: len(features)])
    return path


def imported(folder, source, **settings):
    return wsimil.import_features(folder / source, out=folder / "store", **settings)


def holds(folder, features):
    stored = Store(folder / "store").bag("a", "imported").read()
    return np.array_equal(stored, features.astype(np.float16))


def files(folder):
    return {f: f.read_bytes() for f in folder.rglob("*") if f.is_file() and f.name != LOCK}


@pytest.fixture
def folder(tmp_path):
    """A store of the slide `a`, imported from `one`."""
    write(tmp_path / "one/h5_files/a.h5", FIRST)
    imported(tmp_path, "one")
    return tmp_path


@pytest.mark.parametrize(
    ("features", "coords"), [(SECOND, COORDS), (SECOND[:3], COORDS), (FIRST, COORDS + 1)]
)
def test_another_file_of_the_same_name_needs_replace(folder, warned, features, coords):
    write(folder / "two/a.h5", features, coords)
    write(folder / "two/b.h5", features, coords)
    assert list(imported(folder, "two").failed) == ["a"]
    store = Store(folder / "store")
    assert holds(folder, FIRST) and np.array_equal(store.coords("a"), COORDS)
    assert store.ids() == ["a", "b"] and not store.work_log.failures()
    assert not imported(folder, "two", replace=True).failed
    assert holds(folder, features)
    assert any("a: its stored features were replaced, since --replace" in w for w in warned)


@pytest.mark.parametrize("released", [False, True])
def test_a_changed_file_replaces_its_bag_and_the_log_says_so(folder, warned, released):
    store = Store(folder / "store")
    if released:
        held = store.features("a", "imported")
        state = held.imported_from.partition(":")[2]
        store.update_features("a", held.model_copy(update={"imported_from": state}))
    os.utime(write(folder / "one/h5_files/a.h5", SECOND), (1, 1))
    assert not imported(folder, "one").failed and holds(folder, SECOND)
    assert any("replaced, since" in w and "a.h5 has changed" in w for w in warned)


def test_a_file_that_has_gone_bad_leaves_its_bag(folder):
    os.utime(write(folder / "one/h5_files/a.h5", SECOND[:3] * np.nan), (1, 1))
    assert "not finite" in imported(folder, "one").failed["a"]
    assert holds(folder, FIRST)


def test_a_moved_file_is_the_same_bag(folder, warned):
    shutil.move(folder / "one", folder / "moved")
    assert not imported(folder, "moved").failed and holds(folder, FIRST)
    assert not any("replaced" in each for each in warned)


def test_an_export_into_the_imported_folder_is_refused_before_it_writes(folder):
    write(folder / "other/0.h5", SECOND)
    imported(folder, "other")
    before = files(folder / "one")
    with pytest.raises(InputError, match=r"its own input: .*a\.h5"):
        wsimil.export(folder / "store", format="clam", out=folder / "one")
    assert files(folder / "one") == before


@pytest.mark.parametrize("layout", ["clam", "trident", "stamp"])
def test_an_export_replaces_only_its_own_files_and_none_that_was_imported(folder, layout):
    imported(folder, "one", tile_px_level0=256, slide_mpp=0.5)
    for _ in range(2):
        path = wsimil.export(folder / "store", format=layout, out=folder / "out").rows[0]["path"]
    back = wsimil.import_features(folder / "out", out=folder / "back").path
    with pytest.raises(InputError, match="its own input"):
        wsimil.export(back, format=layout, out=folder / "out")
    with h5py.File(path, "r+") as file:
        file.attrs["note"] = "edited"
    before = files(folder / "out")
    with pytest.raises(InputError, match="changed since wsimil wrote it"):
        wsimil.export(folder / "store", format=layout, out=folder / "out")
    assert files(folder / "out") == before
