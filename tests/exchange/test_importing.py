"""Other tools' files, in the shapes and units that they really have."""

import tracemalloc

import h5py
import numpy as np
import pytest
import torch

import wsimil
from tests.making import write_tiff
from wsimil import InputError
from wsimil.cluster.progress import watcher
from wsimil.store.store import Store

FEATURES = np.random.default_rng(0).random((4, 8)).astype(np.float16)
GRID = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
LEVEL_0 = {"patch_size": 256, "patch_level": 0, "downsample": (1.0, 1.0)}


def write_h5(path, attrs=None, on="/", **datasets):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(datasets)
        file[on].attrs.update(attrs or {})


def clam(folder, name, **attrs):
    write_h5(folder / f"h5_files/{name}.h5", features=FEATURES, coords=GRID * 256)
    write_h5(folder / f"patches/{name}.h5", LEVEL_0 | attrs, "coords", coords=GRID * 256)


def slide(folder, name, mpp=0.5):
    return write_tiff(folder / f"slides/{name}.svs", np.full((1536, 1536, 3), 200, np.uint8), mpp)


def run(folder, source="in", **settings):
    outcome = wsimil.import_features(folder / source, out=folder / "store", **settings)
    return outcome, Store(outcome.path)


def log_of(store):
    return "".join(path.read_text("utf-8") for path in store.root.glob("logs/*"))


@pytest.mark.parametrize("shape", [(1, 4, 8), (4, 1, 8), (4, 8, 1, 1)])
def test_axes_of_length_one_are_dropped(tmp_path, shape):
    write_h5(tmp_path / "in/a.h5", features=FEATURES.reshape(shape), coords=GRID[None])
    np.save(tmp_path / "in/b.npy", FEATURES.reshape(shape))
    torch.save(torch.from_numpy(FEATURES.reshape(shape)), tmp_path / "in/c.pt")
    _, store = run(tmp_path)
    assert all(np.array_equal(store.bag(name, "imported").read(), FEATURES) for name in "abc")
    assert np.array_equal(store.coords("a"), GRID)


@pytest.mark.parametrize("shape", [(8,), (1, 8)])
def test_a_slide_encoders_vector_is_a_bag_of_one_row(tmp_path, shape):
    path = tmp_path / "in/slide_features_titan/a.h5"
    write_h5(path, features=FEATURES[0].reshape(shape), coords=GRID)
    bag = run(tmp_path, "in/slide_features_titan")[1].bag("a", "imported")
    assert np.array_equal(bag.read(), FEATURES[:1])
    assert bag.coords() is None


@pytest.mark.parametrize(("downsample", "shrunk"), [(4, 1), (1, 2)])
def test_clams_saved_patches_count_in_their_own_pixels(tmp_path, downsample, shrunk):
    coords, width, scale = 128 + GRID * 64, 1536 // downsample, downsample * shrunk
    attrs = {"downsample": (downsample,) * 2, "level_dim": (width,) * 2}
    attrs["downsampled_level_dim"] = (width // shrunk,) * 2
    write_h5(tmp_path / "in/h5_files/a.h5", features=FEATURES, coords=coords)
    images = np.zeros((4, 64, 64, 3), "u1")
    write_h5(tmp_path / "in/patches/a.h5", attrs, "imgs", coords=coords, imgs=images)
    _, store = run(tmp_path, slides=slide(tmp_path, "a"))
    assert np.array_equal(store.coords("a"), coords * scale)
    assert store.slide("a").tile_px_level0 == 64 * scale


def test_stamp_1s_tile_size_is_an_assumption_that_the_user_can_correct(tmp_path):
    write_h5(tmp_path / "in/a.h5", feats=FEATURES, coords=224 + GRID * 224)
    outcome, store = run(tmp_path, slides=slide(tmp_path, "a"))
    assert np.array_equal(store.coords("a"), 512 + GRID * 512)
    assert "256 µm is assumed" in outcome.rows[0]["warnings"]
    assert "256 µm is assumed" in log_of(store)
    assert store.encoder(()).tiles is None
    for settings in ({"slides": tmp_path / "slides", "tile_px_level0": 300}, {}):
        outcome, store = run(tmp_path, **settings)
        assert np.array_equal(store.coords("a"), 300 + GRID * 300)
        assert (store.slide("a").tile_px_level0, store.slide("a").mpp) == (300, 0.5)
        assert not outcome.rows[0]["warnings"]


def test_coordinates_of_unknown_unit_are_not_placed(tmp_path):
    write_h5(tmp_path / "in/a.h5", feats=FEATURES, coords=GRID * 100)
    outcome, store = run(tmp_path, slide_mpp=0.5)
    assert not store.slide("a").has_coords
    assert "does not state the unit" in outcome.rows[0]["warnings"]


def test_tiles_of_different_physical_size_are_warned_of(tmp_path):
    for name, mpp in {"a": 0.25, "b": 0.5}.items():
        clam(tmp_path / "in", name)
        slide(tmp_path, name, mpp)
    assert "64 µm (a); 128 µm (b)" in log_of(run(tmp_path, slides=tmp_path / "slides")[1])


@pytest.mark.parametrize(
    ("mpp", "sizes"), [(0.5, "128 µm (a); 512 µm (b)"), (None, "256 px (a); 1024 px (b)")]
)
def test_tiles_are_compared_with_those_in_the_store(tmp_path, mpp, sizes):
    clam(tmp_path / "in", "a")
    clam(tmp_path / "coarse", "b", patch_level=1, downsample=(4.0, 4.0))
    assert "differ" not in log_of(run(tmp_path, slide_mpp=mpp)[1])
    assert sizes in log_of(run(tmp_path, "coarse", slide_mpp=mpp)[1])


def test_equal_tiles_of_two_scanners_are_not_warned_of(tmp_path):
    for name, mpp, px in (("a", 0.2527, 512), ("b", 0.499, 256)):
        clam(tmp_path / "in", name, patch_size=px)
        slide(tmp_path, name, mpp)
    assert "WARNING" not in log_of(run(tmp_path, slides=tmp_path / "slides")[1])


def test_features_cut_from_a_slide_of_another_size_are_refused(tmp_path):
    clam(tmp_path / "in", "a", level_dim=(384, 384), downsample=(4.0, 4.0))
    clam(tmp_path / "other", "a", level_dim=(80000, 60000))
    assert not run(tmp_path, slides=slide(tmp_path, "a"))[0].failed
    for slides in (tmp_path / "slides", None):
        outcome, store = run(tmp_path, "other", slides=slides)
        assert "80,000 × 60,000" in outcome.failed["a"]
        assert store.slide("a").tile_px_level0 == 1024


@pytest.mark.parametrize("where", ["h5_files/a.h5", "patches/a.h5", "a.pt"])
def test_oversized_arrays_are_refused_unread(tmp_path, where):
    if where == "a.pt":
        (tmp_path / "in").mkdir()
        torch.save(torch.zeros(1, dtype=torch.bfloat16).expand(10**7, 10**6), tmp_path / "in/a.pt")
    else:
        clam(tmp_path / "in", "a")
        with h5py.File(tmp_path / "in" / where, "r+") as file:
            del file["coords"]
            file.create_dataset("coords", (6_000_000, 2), "i8", chunks=True)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="over the limit"):
            run(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("size", [0, -256, np.nan, np.arange(5000)])
def test_an_absurd_attribute_is_named(tmp_path, size):
    clam(tmp_path / "in", "a", patch_size=size)
    with pytest.raises(InputError, match="attribute 'patch_size'"):
        run(tmp_path)


def test_import_and_export_show_progress(tmp_path):
    clam(tmp_path / "in", "a")
    seen = set()
    token = watcher.set(lambda progress: seen.add((progress.title, progress.finished)))
    try:
        wsimil.export(run(tmp_path)[0].path, format="clam", out=tmp_path / "out")
    finally:
        watcher.reset(token)
    assert {("import", 1), ("export", 1)} <= seen


PLACES = 100 + GRID


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (np.c_[[16] * 4, PLACES], PLACES[:, :0]),
        (np.c_[[0] * 4, 224 * GRID], PLACES[:, :0]),
        (PLACES, PLACES[:, :0]),
        (PLACES[:, :0], PLACES),
        (np.arange(4)[:, None], PLACES[:, :0]),
    ],
    ids=["Owkin", "level 0", "x and y", "last", "index"],
)
def test_columns_of_positions_are_not_features(tmp_path, before, after):
    features = np.c_[np.zeros(4), FEATURES, FEATURES]  # the first is never active
    bag = np.c_[before, features, after].astype("f4")
    write_h5(tmp_path / "in/a.h5", features=bag)
    np.save(tmp_path / "in/b.npy", bag)
    torch.save(torch.from_numpy(bag), tmp_path / "in/c.pt")
    _, store = run(tmp_path)
    assert all(np.array_equal(store.bag(name, "imported").read(), features) for name in "abc")
    assert "a, b, c: columns of whole numbers" in log_of(store)


@pytest.mark.parametrize(
    "bag",
    [
        np.c_[np.zeros((4, 3)), FEATURES],
        np.c_[GRID[[0, 1, 3, 3]], FEATURES],
        np.c_[[7, 2, 30, 11], FEATURES],
        np.arange(48).reshape(4, 12),
    ],
    ids=["never active", "flags", "a count", "all whole"],
)
def test_features_that_are_whole_numbers_are_kept(tmp_path, bag):
    write_h5(tmp_path / "in/a.h5", features=bag)
    assert np.array_equal(run(tmp_path)[1].bag("a", "imported").read(), bag)


def test_a_folder_names_the_slide_of_a_nameless_file(tmp_path):
    for name in ("a.svs/features", "a.svs/mask", "b.2/features", "c/feats"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / f"in/{name}.npy", FEATURES)
    assert run(tmp_path)[1].ids() == ["a", "b.2", "c"]
