import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from PIL import Image, ImageFilter

import wsimil
from tests.making import (
    GLASS,
    contents,
    save_tiny_encoder,
    spoil_tiles,
    tissue,
    write_table,
    write_tiff,
)
from wsimil import InputError, SlideError
from wsimil.settings import Tiling
from wsimil.store.store import Store


def times(store):
    return {
        path.parents[2].stem: path.stat().st_mtime_ns for path in store.glob("*/features/*/c.*")
    }


@pytest.fixture
def embed(slides, fast, tmp_path):
    def embed(source=slides, **settings):
        return wsimil.embed(source, **{"out": tmp_path / "store", **fast, **settings})

    return embed


def test_the_store_reads_with_plain_zarr_and_as_a_dataset(study):
    group = zarr.open_group(study.path / "store/s01.zarr", mode="r")
    ((_, features),) = group["features"].arrays()
    assert (group["coords"].dtype, features.dtype) == (np.int64, np.float16)
    assert (group.attrs["tile_px_level0"], features.attrs["reader"]) == (128, "jpeg")
    item = wsimil.Bags(study.path / "store")["s01"]
    assert np.array_equal(item["features"], features[:])
    assert np.array_equal(item["coords"], group["coords"][:])


def test_bad_slides_are_named_and_the_others_finish(embed, slides):
    (slides / "empty.svs").touch()
    (slides / "text.ndpi").write_text("not a slide")
    (slides / "cut.tif").write_bytes((slides / "s00.tif").read_bytes()[:30_000])
    (slides / "link.svs").symlink_to(slides / "nowhere")
    write_tiff(slides / "blank.tif", np.full((600, 600, 3), GLASS, np.uint8))
    write_tiff(slides / "none.tif", tissue(512, 512), mpp=None)
    write_tiff(slides / "dpi.tif", tissue(512, 512), mpp=352.8)
    spoil_tiles(write_tiff(slides / "rotten.tif", tissue(1024, 1024)), range(8))
    blurred = Image.open(slides / "s01.tif").convert("RGB").filter(ImageFilter.GaussianBlur(20))
    write_tiff(slides / "blurred.tif", np.asarray(blurred)[300:684, 400:912])
    causes = {
        "empty": "is empty",
        "text": "not a slide",
        "cut": "half copied",
        "link": "the link",
        "blank": "no tissue",
        "none": "--slide-mpp",
        "dpi": "no slide scanner",
        "rotten": "cannot be decoded",
    }
    outcome = embed()
    assert [name for name, cause in causes.items() if cause not in outcome.failed[name]] == []
    status = {row["slide_id"]: row for row in wsimil.status(outcome.path).rows}
    assert "focus" in status["blurred"]["cause"] or "blurred" in status["blurred"]["warnings"]
    assert [status[name]["status"] for name in ("s00", "s01", "s02", "cut")] == [
        *["done"] * 3,
        "failed",
    ]
    assert "half copied" in next(outcome.path.glob("logs/*")).read_text()
    assert {"none", "dpi"} == outcome.failed.keys() - embed(slide_mpp=0.5).failed.keys()
    assert "none" not in embed().failed  # the store remembers the resolution


def test_a_corrupt_tile_keeps_its_row_and_readers_drop_it(embed, tmp_path):
    spoil_tiles(path := write_tiff(tmp_path / "a.tif", tissue(1024, 1024)), [5])
    outcome = embed(path, tile_px=256)
    assert outcome.rows[0]["removed"]["corrupt"] == 1
    coords = wsimil.Bags(outcome.path)[0]["coords"].tolist()
    assert (len(coords), [256, 256] in coords, outcome.rows[0]["n_tiles"]) == (15, False, 16)


def test_only_a_changed_slide_or_resolution_is_redone(embed, slides, tmp_path):
    before = times(store := embed().path)
    moved = shutil.move(slides, tmp_path / "moved")
    assert times(embed(moved, precision="fp32", engine="torch").path) == before
    write_tiff(moved / "s01.tif", tissue(512, 512))
    rows = [("moved/s00.tif", ""), ("moved/s01.tif", ""), ("moved/s02.tif", 0.25)]
    table = write_table(tmp_path / "t.csv", "path,mpp", rows)
    with pytest.raises(InputError, match=r"resolution is 0.5 µm per pixel, not 0.25 \(1\): s02"):
        embed(table)
    embed(table, replace=True)
    assert [name for name, at in sorted(times(store).items()) if at != before[name]] == [
        "s01",
        "s02",
    ]
    assert Store(store).slide("s02").tile_px_level0 == 256


def test_a_slide_that_was_scanned_again_gets_new_features_on_the_same_tiles(embed, tmp_path):
    def bag(seed):
        slide = write_tiff(tmp_path / "again/s.tif", tissue(512, 512, seed))
        return wsimil.Bags(embed(slide).path)["s"]

    first, second = bag(0), bag(1)
    assert first["coords"].equal(second["coords"])
    assert not first["features"].equal(second["features"])


def test_another_tiling_is_refused_and_nothing_is_lost(embed):
    before = contents(store := embed().path)
    with pytest.raises(InputError, match=r"holds 128 px tiles.*one tiling"):
        embed(tile_px=256)
    assert contents(store) == before


def test_several_encoders_in_one_pass_give_what_each_gives_alone(embed, encoder, tmp_path):
    other = str(save_tiny_encoder(tmp_path / "other", seed=1))
    both = embed(encoder=[encoder, other], engine="torch").path
    alone = embed(encoder=other, engine="torch", out=tmp_path / "alone").path
    assert contents(alone).items() < contents(both).items()
    with pytest.raises(InputError, match="Choose one of them with --encoder"):
        wsimil.Bags(both)


def test_features_that_are_not_finite_are_never_stored(embed, encoder, tmp_path):
    from safetensors.torch import load_file, save_file

    broken = shutil.copytree(encoder, tmp_path / "broken")
    weights = load_file(f"{encoder}/model.safetensors")
    save_file(
        {k: v * 50 if v.ndim == 4 else v for k, v in weights.items()}, broken / "model.safetensors"
    )
    outcome = embed(encoder=str(broken), engine="torch")
    assert "not finite" in outcome.failed["s00"]
    assert not times(outcome.path)


def test_an_encoder_that_overflows_fp16_runs_in_a_wider_precision(embed, encoder, tmp_path, caplog):
    from safetensors.torch import load_file, save_file

    # One layer's output is a million times larger, and the next layer undoes that.
    large = shutil.copytree(encoder, tmp_path / "large")
    weights = load_file(f"{encoder}/model.safetensors")
    weights["layer1.0.bn1.weight"] *= 1e6
    weights["layer1.0.bn1.bias"] *= 1e6
    weights["layer1.0.conv2.weight"] /= 1e6
    save_file(weights, large / "model.safetensors")
    settings = {"encoder": str(large), "engine": "torch"}
    outcome = embed(precision="fp16", **settings)
    store = Store(outcome.path)
    (stored,) = {store.features(s, store.encoder(()).name).precision for s in store.ids()}
    assert not outcome.failed
    assert f"not finite in fp16, so it now runs in {stored}" in caplog.text
    wide = embed(precision=stored, out=tmp_path / "wide", **settings)
    assert contents(outcome.path) == contents(wide.path)


@pytest.mark.parametrize("damage", ["flip", "cut", "lose", "attributes"])
def test_damage_is_noticed_on_reading_and_repaired_by_the_next_run(embed, damage):
    clean = contents(store := embed().path)
    chunk = next(store.glob("s01.zarr/features/*/c.0.0"))
    stat, content = chunk.stat(), chunk.read_bytes()
    if damage == "lose":
        chunk.unlink()
    elif damage == "attributes":
        (store / "s01.zarr/zarr.json").write_text("{")
    else:
        chunk.write_bytes(content[:-9] if damage == "cut" else b"\x01\x02" + content[2:])
        os.utime(chunk, ns=(stat.st_atime_ns, stat.st_mtime_ns))  # as a failing disk would leave it
    with pytest.raises(SlideError, match=r"damaged.*wsimil embed"):
        wsimil.Bags(store)["s01"]
    assert contents(embed().path) == clean


def test_a_live_claim_is_waited_for_and_a_dead_one_taken_over(embed, slides, tmp_path):
    store = Store(wsimil.tile(slides, out=tmp_path / "store", tile_px=128).path)
    hold = (
        "import sys, filelock, time; (held := filelock.FileLock(sys.argv[1])).acquire();"
        "print(flush=True); time.sleep(60)"
    )
    lock = store.work_log.lock("s01").lock_file
    with subprocess.Popen([sys.executable, "-c", hold, lock], stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with ThreadPoolExecutor() as threads:
            running = threads.submit(embed)
            while len(times(store.root)) < 2 and not running.done():
                time.sleep(0.1)
            time.sleep(0.5)
            done_meanwhile = sorted(times(store.root))
            other.kill()
    assert done_meanwhile == ["s00", "s02"]
    assert [row["status"] for row in running.result().rows] == ["done"] * 3


def test_shards_and_a_scratch_copy_give_the_store_of_one_run(embed, tmp_path):
    embed(shard="0/2", scratch=tmp_path / "scratch")
    assert [row["status"] for row in wsimil.status(tmp_path / "store").rows] == [
        "done",
        "left",
        "done",
    ]
    assert contents(embed(shard="1/2").path) == contents(embed(out=tmp_path / "whole").path)
    assert not list((tmp_path / "scratch").iterdir())


def test_every_real_slide_gets_a_result_or_its_cause(data, client, tmp_path):
    outcome = wsimil.tile(data / "slides", out=tmp_path, client=client)
    causes = {
        "tcga-cr-7395-01a-01-ts1": "no resolution",
        "test3-TRITC 2 (560)": "fluorescence",
        "boxes": "no slide scanner",
        "multi_frame_jpeg_camelyon_challenge_image": "too coarse",
    }
    assert [name for name, cause in causes.items() if cause not in outcome.failed[name]] == []
    assert not outcome.failed.keys() & {"CMU-1-Small-Region", "OS-1-detail.ome"}
    assert not [cause for cause in outcome.failed.values() if "unexpected" in cause]


def test_a_new_store_takes_the_tiling_that_its_encoder_was_trained_on(embed, slides, monkeypatch):
    monkeypatch.setattr("wsimil.embedding.specs.trained_tiling", lambda _: Tiling(tile_px=224))
    assert Store(embed(slides / "s00.tif", tile_px=None).path).manifest.tiling.tile_px == 224
