"""The rule for replacing and removing files, and the adoption of folders from before it."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from wsimil import InputError
from wsimil.files.ownership import RECORD, claim, is_own, own_files, remove
from wsimil.files.writing import write_json, write_text

SAMPLES = sorted((Path(__file__).parent / "formats").iterdir())


def test_only_an_unchanged_file_of_our_own_is_replaced(tmp_path):
    write_text(ours := tmp_path / "a/ours.csv", "1")
    write_text(ours, "2")
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b") / "ours.csv"
    write_text(copy, "3")
    ours.write_text("edited")
    (theirs := tmp_path / "a/theirs.json").write_text("{}")
    for path, cause in ((ours, "changed since"), (theirs, "did not write")):
        with pytest.raises(InputError, match=f"{cause}.*{path.name}"):
            write_text(path, "4")
        remove(path)
    assert [each.read_text() for each in (ours, theirs, copy)] == ["edited", "{}", "3"]


def test_a_damaged_json_file_is_made_again_and_its_content_kept(tmp_path):
    write_json(path := tmp_path / "metrics.json", 1)
    path.write_text("{")
    write_json(path, 2)
    assert [each.read_text() for each in sorted(tmp_path.glob("metrics*"))] == ["2\n", "{"]


def test_a_name_is_free_for_others_once_our_file_is_removed(tmp_path):
    write_json(path := tmp_path / "metrics.json", 1)
    remove(path)
    path.write_text("1\n")
    assert not is_own(path)


def test_a_folder_goes_only_once_it_is_empty_and_links_are_not_followed(tmp_path):
    for name in ("out/a/ours.csv", "out/b/ours.csv", "elsewhere/ours.csv"):
        write_text(tmp_path / name, "1")
    (tmp_path / "out/b/notes.txt").write_text("mine")
    (tmp_path / "out/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "out/.part-new.csv").symlink_to(tmp_path / "elsewhere/ours.csv")
    write_text(tmp_path / "out/new.csv", "2")
    with pytest.raises(InputError, match="link"), claim(tmp_path / "out", writes=["link/new.csv"]):
        pass
    remove(tmp_path / "out")
    assert [each.name for each in sorted(tmp_path.glob("out/[!.]*"))] == ["b", "link"]
    assert [each.name for each in tmp_path.glob("out/b/[!.]*")] == ["notes.txt"]
    assert (tmp_path / "elsewhere/ours.csv").read_text() == "1"


def test_an_input_stays_even_if_we_wrote_it(tmp_path):
    write_text(table := tmp_path / "patients.csv", "1")
    (link := tmp_path / "labels.csv").symlink_to(table)
    with claim(tmp_path, inputs=[link, None]):
        remove(table)
        with pytest.raises(InputError, match="its own input"), claim(tmp_path, writes=[table.name]):
            pass
    assert table.read_text() == "1"
    remove(table)
    assert not table.exists()


def test_a_second_run_is_refused_until_the_first_ends(tmp_path):
    def second():
        with claim(tmp_path):
            return "ran"

    with ThreadPoolExecutor(1) as other:
        with claim(tmp_path), pytest.raises(InputError, match="Another run is writing"):
            other.submit(second).result()
        assert other.submit(second).result() == "ran"


def test_the_record_survives_a_cut_line_and_writers_at_once(tmp_path):
    (tmp_path / RECORD).write_text('\n["cut.csv", "12')
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: write_text(tmp_path / f"{n}.csv", "1"), range(40)))
    assert len(own_files(tmp_path)) == 40


@pytest.mark.parametrize("sample", SAMPLES[:2], ids=lambda path: path.name)
def test_exactly_the_files_of_a_release_are_adopted(sample, tmp_path):
    work = shutil.copytree(sample, tmp_path / "sample")
    outputs = [*work.glob("*model*"), *work.glob("endpoints/[!s]*"), work / "results"]
    released = {file for folder in outputs for file in folder.rglob("*") if file.is_file()}
    members = next(work.glob("models/attnet/members/*"))
    planted = [
        *(work / "results" / name for name in ("patients.csv", "report.html", "metrics.json")),
        *(work / "results/s01" / name for name in ("s01.xml", "overlay.png", "regions.geojson")),
        *(work / "results/charts" / name for name in ("roc.svg", "roc.csv")),
        work / "results/review/outlines/all/lesions/s01.geojson",
        work / "models/attnet/members/mine/weights.safetensors",
        members / "fold9-0-attnet.safetensors",
    ]
    for file in planted:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("patient_id,label\n")
    assert set(filter(is_own, {*released, *planted})) == released - set(planted)


def test_a_released_comparison_is_adopted_only_with_its_manifest(tmp_path):
    starts = {
        "table.csv": "Run,n,Patients,AUC\r\n",
        "report.html": "<!doctype html>\n<title>Comparison · wsimil</title>",
        "charts/roc.svg": "<svg><dc:title>a chart of wsimil</dc:title>",
        "charts/roc.csv": "series,x,y\r\n",
        "charts/confusion.svg": "<svg><dc:title>a chart of wsimil</dc:title>",
        "charts/confusion.csv": "label,predicted,slides\r\n",
    }
    (tmp_path / "charts").mkdir()
    for name, start in {**starts, "charts/mine.csv": "series,x,y\r\n"}.items():
        (tmp_path / name).write_bytes(start.encode())
    assert not [name for name in starts if is_own(tmp_path / name)]
    (tmp_path / "comparison.json").write_text('{"runs": {}, "pairs": []}')
    assert [name for name in (*starts, "charts/mine.csv") if is_own(tmp_path / name)] == [*starts]
