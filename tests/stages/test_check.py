import shutil
import zlib

import pytest
import tifffile

import wsimil
from tests.making import spoil_tiles, tissue, write_table, write_tiff
from wsimil import InputError


def test_check_names_what_would_go_wrong(slides, client, tmp_path):
    shutil.copy(slides / "s00.tif", slides / "twin.tif")
    (slides / "empty.svs").touch()
    write_tiff(slides / "none.tif", tissue(512, 512), mpp=None)
    spoil_tiles(write_tiff(slides / "rotten.tif", tissue(512, 512)), range(4))
    quick = wsimil.check(slides, tile_px=64)
    assert sorted(quick.failed) == ["empty", "none", "rotten"]
    assert "duplicate of s00" in quick.rows[-1]["warnings"]
    exact = wsimil.check(slides, tile_px=64, contact_sheet=tmp_path / "masks", client=client)
    assert quick.metrics["tiles"] == pytest.approx(exact.metrics["tiles"], rel=0.3)
    assert exact.report.read_text().count("<img") == 4


def test_check_and_tile_refuse_tiles_that_are_too_large_to_read(client, tmp_path):
    shape = {"shape": (8448, 8448, 3), "dtype": "uint8", "tile": (256, 256), "compression": "zlib"}
    tile = zlib.compress(tissue(256, 256).tobytes())
    tifffile.imwrite(path := tmp_path / "flat.tif", iter([tile] * 33**2), **shape)
    settings = {"slide_mpp": 0.25, "mpp": 8.1}
    checked = wsimil.check(path, **settings)
    tiled = wsimil.tile(path, out=tmp_path / "store", client=client, **settings)
    for outcome in (checked, tiled):
        assert "read as 8,294 pixels a side" in outcome.failed["flat"]


def test_check_counts_classes_and_finds_a_leak(cohort, tmp_path):
    outcome = wsimil.check(cohort / "slides", labels=cohort / "labels.csv")
    assert outcome.metrics["classes"] == {"normal": 6, "tumor": 6}
    least, most = outcome.metrics["training_cpu_seconds"]
    assert 0 < least <= most < 600
    assert 2**29 < outcome.metrics["training_bytes_per_worker"] < 2**30
    rows = [(f"s{n:02}", n % 11, n % 2, "train" if n < 8 else "test") for n in range(12)]
    labels = write_table(tmp_path / "l.csv", "slide,patient,label,split", rows)
    with pytest.raises(InputError, match="1 patients in both train and test: 0"):
        wsimil.check(cohort / "slides", labels=labels, fold_column="split")
