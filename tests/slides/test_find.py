import pytest

from tests.making import write_table
from wsimil import InputError, SlideError
from wsimil.slides.find import find_slides
from wsimil.slides.resolution import StatedResolution


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def test_an_untidy_folder(tmp_path):
    touch(tmp_path, "a.1.svs", "a.2.svs", "b.ome.tiff", "deep/er/C (é) #1.SVS", "007.ndpi")
    touch(tmp_path, "._a.1.svs", ".hidden/x.svs", "notes.txt", "m.mrxs", "m/Data0000.dat")
    touch(tmp_path, "out/results.json", "out/a/heatmap.tif")
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    ids = [source.id for source in find_slides(tmp_path)]
    assert ids == ["007", "C (é) #1", "a.1", "a.2", "b.ome", "m"]


@pytest.mark.parametrize("other", ["x/a.svs", "a.tif", "A.ndpi"])
def test_two_slides_with_one_id_are_refused(tmp_path, other):
    touch(tmp_path, "a.svs", other)
    with pytest.raises(InputError, match="Two slides have one id"):
        find_slides(tmp_path)


def test_a_table_gives_ids_and_resolutions(tmp_path):
    touch(tmp_path, "x/a.svs", "y/a.svs")
    rows = [("x/a.svs", "007", "0,25"), ("y/a.svs", "7", "")]
    found = find_slides(write_table(tmp_path / "t.csv", "Path,Slide ID,MPP", rows))
    assert [(s.id, s.path.parent.name, s.table_mpp) for s in found] == [
        ("007", "x", 0.25),
        ("7", "y", None),
    ]


@pytest.mark.parametrize("slide_id", ["../up", "/abs", "..", "a\\b", "x" * 300])
def test_no_id_reaches_outside_the_output(tmp_path, slide_id):
    with pytest.raises(InputError, match="would have the id"):
        find_slides(write_table(tmp_path / "t.csv", "path,slide_id", [("a.svs", slide_id)]))


def test_a_dicom_series_is_one_slide(data):
    (found,) = find_slides(data / "slides/dicom_cmu1_gcp")
    assert (found.id, len(found.files())) == ("dicom_cmu1_gcp", 12)


def test_only_the_table_overrides_a_plausible_resolution():
    plausible, absurd = StatedResolution(mpp_x=0.25), StatedResolution(mpp_x=352.8)
    assert plausible.resolve("a", None, 0.5) == 0.25
    assert plausible.resolve("a", 0.3, 0.5) == 0.3
    assert absurd.resolve("a", None, 0.5) == 0.5
    for stated in (
        absurd,
        StatedResolution(),
        StatedResolution(mpp_x=1000),
        StatedResolution(mpp_x=0.25, mpp_y=0.5),
    ):
        with pytest.raises(SlideError, match="--slide-mpp"):
            stated.resolve("a", None, None)
