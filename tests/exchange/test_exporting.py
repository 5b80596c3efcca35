from pathlib import Path

import h5py
import numpy as np
import pytest

import wsimil
from wsimil.files.ownership import LOCK
from wsimil.settings import Tiling
from wsimil.specs.recipe import EncoderSpec
from wsimil.store.records import FeatureRecord, SlideRecord
from wsimil.store.store import Store


def make_store(path, tile_mpp=0.5, slide_mpp=0.5):
    store = Store.prepare(path, Tiling(mpp=tile_mpp, tile_px=256))
    edge, encoder = round(256 * tile_mpp / slide_mpp), EncoderSpec(name="e", width=512)
    record = SlideRecord(n_tiles=500, tile_px_level0=edge, mpp=slide_mpp)
    store.write_slide("a", record, edge * np.argwhere(np.ones((20, 25))))
    writer = store.feature_writer("a", encoder, 500)
    writer.append(np.ones((500, 512)))
    writer.finish(FeatureRecord(encoder=encoder))
    return path


@pytest.mark.parametrize(
    ("tile_mpp", "slide_mpp", "target"), [(4, 0.5, 2.5), (0.5, 0.2527, 20), (32, 0.5, 0.3125)]
)
def test_tridents_magnifications_give_the_tiles_edge(tmp_path, tile_mpp, slide_mpp, target):
    store = make_store(tmp_path / "store", tile_mpp, slide_mpp)
    path = Path(wsimil.export(store, format="trident", out=tmp_path / "out").rows[0]["path"])
    with h5py.File(path) as file:
        attrs = dict(file["coords"].attrs)
    assert attrs["target_magnification"] == target
    assert path.parents[1].name == f"{target}x_256px_0px_overlap"
    edge = attrs["patch_size"] * attrs["level0_magnification"] / target
    assert edge == pytest.approx(attrs["patch_size_level0"])
    assert edge == pytest.approx(256 * tile_mpp / slide_mpp, abs=0.5)


@pytest.mark.parametrize(
    ("layout", "room"),
    [("clam", 200_000), ("clam", 1_028_000), ("trident", 200_000), ("stamp", 200_000)],
)
def test_a_full_disk_fails_the_slide_and_leaves_none_of_its_files(tmp_path, layout, room):
    resource = pytest.importorskip("resource", reason="needs a limit on the size of files")
    store, before = make_store(tmp_path / "store"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        outcome = wsimil.export(store, format=layout, out=tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert "File too large. Free some space" in outcome.failed["a"]
    assert [path.name for path in (tmp_path / "out").rglob("*") if path.is_file()] in ([], [LOCK])
    assert not wsimil.export(store, format=layout, out=tmp_path / "out").failed
