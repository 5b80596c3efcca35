import h5py
import numpy as np
import pytest
import torch

import wsimil
from tests.making import tissue, write_tiff
from wsimil import InputError
from wsimil.store.store import Store

FEATURES = np.random.default_rng(0).random((3, 8)).astype(np.float16)
COORDS = np.array([[0, 0], [512, 0], [513, 700]])


def write_h5(path, attrs=None, on="/", **datasets):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(datasets)
        file[on].attrs.update(attrs or {})


def imported(tmp_path, **settings):
    store = wsimil.import_features(tmp_path / "in", out=tmp_path / "store", **settings).path
    item = wsimil.Bags(store)["a"]
    assert np.array_equal(item["features"], FEATURES)
    return item["coords"].tolist() if "coords" in item else None, Store(store).slide(
        "a"
    ).tile_px_level0


@pytest.mark.parametrize("layout", ["clam", "trident", "stamp"])
def test_a_round_trip_loses_nothing(study, client, tmp_path, layout):
    wsimil.export(study.path / "store", format=layout, out=tmp_path / "out")
    back = wsimil.import_features(tmp_path / "out", out=tmp_path / "back").path
    for before, after in zip(wsimil.Bags(study.path / "store"), wsimil.Bags(back), strict=True):
        assert all(np.array_equal(before[key], after[key]) for key in before)
    assert Store(back).slide("s01") == Store(study.path / "store").slide("s01")
    options = {"out": tmp_path / "r", "out_of_fold": True, "heatmaps": False, "client": client}
    again = wsimil.predict(study.path / "model", back, **options)
    assert again.table.p_tumor.tolist() == study.table.p_tumor.tolist()


@pytest.mark.parametrize("layout", ["clam", "trident", "stamp"])
def test_an_export_holds_its_geometry_in_the_other_tools_own_terms(study, tmp_path, layout):
    for row in wsimil.export(study.path / "store", format=layout, out=tmp_path / "out").rows:
        with h5py.File(row["path"], "r+") as file:
            del file.attrs["wsimil"]
    back = wsimil.import_features(tmp_path / "out", out=tmp_path / "back", slide_mpp=0.5).path
    assert torch.equal(
        wsimil.Bags(back)[1]["coords"], wsimil.Bags(study.path / "store")[1]["coords"]
    )
    assert Store(back).slide("s01").tile_px_level0 == 128


def test_clams_tile_size_comes_from_its_patches_or_from_the_user(tmp_path):
    write_h5(tmp_path / "in/h5_files/a.h5", features=FEATURES, coords=COORDS)
    assert imported(tmp_path) == (COORDS.tolist(), None)
    assert "--tile-px-level0" in next(tmp_path.glob("store/logs/*")).read_text()
    assert imported(tmp_path, tile_px_level0=300)[1] == 300
    said = {"patch_size": 128, "patch_level": 1, "downsample": (3.9999, 3.9999)}
    write_h5(tmp_path / "in/patches/a.h5", said, "coords", coords=COORDS)
    assert imported(tmp_path)[1] == 512


def test_stamps_micrometres_need_the_slides_resolution(tmp_path):
    said = {"unit": "um", "tile_size_um": 129.28, "tile_size_px": 224, "extractor": "a/b"}
    write_h5(tmp_path / "in/a.h5", said, feats=FEATURES, coords=(COORDS * 0.2525).astype("f4"))
    assert imported(tmp_path) == (None, None)
    slide = write_tiff(tmp_path / "a.svs", tissue(1100, 1300), 0.2525)
    assert imported(tmp_path, slides=slide) == (COORDS.tolist(), 512)


def test_bad_files_fail_alone_and_no_pickle_runs(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    write_h5(tmp_path / "in/empty.h5", features=np.zeros((0, 8)))
    write_h5(tmp_path / "in/uneven.h5", features=FEATURES, coords=COORDS[:2])
    write_h5(tmp_path / "in/locked.h5", features=FEATURES)
    (tmp_path / "in/locked.h5.lock").touch()
    (tmp_path / "in/cut.h5").write_bytes(b"\x89HDF")
    torch.save(torch.from_numpy(FEATURES), tmp_path / "in/a.pt")
    torch.save(Trap(), tmp_path / "in/pickle.pt")
    np.save(tmp_path / "in/objects.npy", np.array([Trap()]))
    np.save(tmp_path / "in/nan.npy", FEATURES * np.nan)
    np.save(tmp_path / "in/narrow.npy", FEATURES[:, :4])
    outcome = wsimil.import_features(tmp_path / "in", out=tmp_path / "store")
    assert [row["slide_id"] for row in outcome.rows if row["status"] == "done"] == ["a"]
    assert len(outcome.failed) == 8
    assert not (tmp_path / "ran").exists()


def test_two_encoders_folders_and_unsafe_names_are_refused(tmp_path):
    for name in ("features_x", "features_y"):
        write_h5(tmp_path / f"in/{name}/a.h5", features=FEATURES)
    with pytest.raises(InputError, match="one encoder at a time"):
        imported(tmp_path)
    with pytest.raises(InputError, match="--encoder cannot name"):
        imported(tmp_path, encoder="../x")


def test_files_that_clam_wrote(data, tmp_path):
    bags = wsimil.Bags(wsimil.import_features(data / "clam", out=tmp_path).path)
    assert bags.ids == ["C3L-01663-21", "C3L-03262-22"]
    expected = torch.load(data / "clam/pt_files/C3L-01663-21.pt")
    assert torch.equal(bags[0]["features"], expected.half().float())
