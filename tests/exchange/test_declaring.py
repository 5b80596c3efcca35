"""Imported features whose encoder the user declares."""

import h5py
import numpy as np
import pytest

import wsimil
from tests.making import QUICK, save_tiny_encoder
from wsimil import InputError
from wsimil.store.store import Store


@pytest.fixture(scope="module")
def clam(study, tmp_path_factory):
    """The study's features, as if CLAM had made them."""
    out = wsimil.export(study.path / "store", format="clam", out=tmp_path_factory.mktemp("c")).path
    for path in out.glob("h5_files/*.h5"):
        with h5py.File(path, "r+") as file:
            del file.attrs["wsimil"]
    return out


@pytest.fixture
def truth(cohort, encoder, tmp_path):
    return {
        "out": tmp_path / "store",
        "slides": cohort / "slides",
        "made_with": encoder,
        "tile_px": 128,
    }


def test_a_model_of_declared_features_predicts_from_slides(clam, truth, study, cohort, client):
    store = wsimil.import_features(clam, **truth).path
    assert Store(store).encoders() == Store(study.path / "store").encoders()
    quick = QUICK | {"model": "attnet", "folds": 2, "epochs": 1, "client": client}
    model = wsimil.train(store, labels=cohort / "labels.csv", out=store.parent / "model", **quick)
    assert "Another tool cut tissue into 128 px tiles" in model.report.read_text(encoding="utf-8")
    from_store, from_slide = (
        wsimil.predict(model.path, source, out=store.parent / name, heatmaps=False, client=client)
        for name, source in (("a", store), ("b", cohort / "slides/s00.tif"))
    )
    assert from_slide.rows[0]["p_tumor"] == pytest.approx(from_store.rows[0]["p_tumor"])


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"tile_px": 256}, "64 µm wide, and so are not 256 px tiles.*--mpp 0.25 --tile-px 256"),
        ({"stage": 1}, "features for a tile, and these files have"),
        ({"slides": None}, "checked on the slides"),
    ],
)
def test_a_false_declaration_is_refused_before_anything_is_written(clam, truth, change, said):
    with pytest.raises(InputError, match=said):
        wsimil.import_features(clam, **truth | change)
    assert not truth["out"].exists()


def test_other_weights_of_the_same_network_are_refused(clam, truth, tmp_path):
    other = str(save_tiny_encoder(tmp_path / "other", seed=1))
    with pytest.raises(InputError, match="does not give the features in"):
        wsimil.import_features(clam, **truth | {"made_with": other})


@pytest.mark.parametrize(
    "spoil", [lambda x: np.roll(x, 1, axis=0), lambda x: x / np.abs(x).max() / 9]
)
def test_features_that_were_reordered_or_scaled_are_refused(clam, truth, tmp_path, spoil):
    with h5py.File(clam / "h5_files/s01.h5") as file, h5py.File(tmp_path / "s01.h5", "w") as copy:
        copy["features"], copy["coords"] = spoil(file["features"][:]), file["coords"][:]
    with pytest.raises(InputError, match="does not give the features in"):
        wsimil.import_features(tmp_path / "s01.h5", tile_px_level0=128, **truth)
