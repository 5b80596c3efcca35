"""What each viewer's files mean, and what the log says about them."""

import json
import logging

import pytest
import shapely

from wsimil import InputError, SlideError
from wsimil.base import limits
from wsimil.settings import Annotating
from wsimil.slides.annotations import (
    drawn_area,
    find_annotations,
    read_annotations,
    report_annotations,
)
from wsimil.specs.geometry import Plane

PLANE = Plane(width=100_000, height=100_000)


def square(low, high):
    return [(low, low), (high, low), (high, high), (low, high)]


def points(tag, ring):
    return "".join(f'<{tag} Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(ring))


def asap(path, shapes, parents=None, kind="Polygon"):
    drawn = "".join(
        f'<Annotation Type="{kind}" PartOfGroup="{group}">{points("Coordinate", ring)}</Annotation>'
        for group, ring in shapes
    )
    groups = "".join(f'<Group Name="{g}" PartOfGroup="{p}"/>' for g, p in (parents or {}).items())
    path.write_text(f"<ASAP_Annotations>{drawn}{groups}</ASAP_Annotations>")
    return path


def feature(shape, **properties):
    properties.setdefault("classification", {"name": "Tumor"})
    geometry = shapely.geometry.mapping(shape)
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def qupath(path, *features):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def area(path, *classes):
    return drawn_area(path, PLANE, Annotating(region_classes=classes)).area


@pytest.fixture
def report(caplog):
    def run(path, *classes):
        caplog.clear()
        with caplog.at_level(logging.INFO, "wsimil"):
            report_annotations([path], Annotating(region_classes=classes))
        return caplog.text

    return run


def test_a_group_includes_the_groups_within_it_but_not_its_holes(tmp_path):
    shapes = [("Tumor", square(0, 10)), ("Invasive", square(20, 40)), ("Exclusion", square(1, 2))]
    path = asap(tmp_path / "a.xml", shapes, {"Invasive": "Tumor", "Exclusion": "Tumor"})
    assert [area(path, name) for name in ("tumor", "Invasive", "Exclusion")] == [499, 400, 1]


def test_normal_is_a_hole_in_camelyon17_and_can_still_be_chosen(tmp_path, report):
    path = asap(tmp_path / "a.xml", [("metastases", square(0, 10)), ("normal", square(2, 4))])
    assert area(path) == area(path, "metastases") == 96
    assert area(path, "normal") == 4
    assert area(path, "normal", "metastases") == 100
    assert "Read as holes: normal (1)" in report(path)


def test_normal_is_a_class_elsewhere(tmp_path, report):
    shapes = [("Tumor", square(0, 10)), ("normal", square(2, 4)), ("normal", square(20, 30))]
    path = asap(tmp_path / "a.xml", shapes)
    assert [area(path), area(path, "Tumor"), area(path, "normal")] == [200, 100, 104]
    assert "not cut out of them: normal (1)" in report(path, "Tumor")
    assert "count alike: Tumor, normal" in report(path)


def test_lesions_and_artefacts_never_count_alike(tmp_path, report):
    path = asap(tmp_path / "a.xml", [("Tumor", square(0, 10)), ("Ignore*", square(20, 30))])
    with pytest.raises(InputError, match=r"lesions \(Tumor\) and what is to be left out"):
        report(path)
    assert "Areas used: Tumor (1)" in report(path, "Tumor")


def test_an_island_in_a_hole_is_kept(tmp_path):
    shapes = [("_0", square(0, 10)), ("_2", square(2, 8)), ("_0", square(4, 6))]
    assert area(asap(tmp_path / "a.xml", shapes)) == 100 - 36 + 4


def test_each_area_meets_only_the_holes_that_touch_it(tmp_path, monkeypatch):
    shapes = [("Tumor", square(10 * i, 10 * i + 5)) for i in range(200)]
    shapes += [("Exclusion", square(10 * i + 1, 10 * i + 2)) for i in range(200)]
    path, joined, union_all = asap(tmp_path / "a.xml", shapes), [], shapely.union_all
    monkeypatch.setattr(shapely, "union_all", lambda s: joined.append(len(s)) or union_all(s))
    assert [each.shape.area for each in read_annotations(path)] == [24] * 200
    assert sum(joined) < 5 * len(shapes)


@pytest.mark.parametrize("ring", [[(0, 0), (10, 10)], [(0, 0), (10, 0), (0, 10), (10, 10)]])
def test_a_rectangle_may_list_its_corners_in_any_way(tmp_path, ring):
    assert area(asap(tmp_path / "a.xml", [("Tumor", ring)], kind="Rectangle")) == 100


@pytest.mark.parametrize("layer", ["", "Layer 1"])
def test_aperios_classes_may_be_in_the_regions_text(tmp_path, report, layer):
    regions = [("0", "Tumor", square(0, 10)), ("0", "Stroma", square(20, 40))]
    regions.append(("4", "Tumor", [(0, 0), (50, 50)]))
    text = "".join(
        f'<Region Type="{kind}" Text="{name}">{points("Vertex", ring)}</Region>'
        for kind, name, ring in regions
    )
    (path := tmp_path / "a.xml").write_text(
        f'<Annotations><Annotation Name="{layer}"><Attributes><Attribute Name="Description" '
        f'Value=""/></Attributes>{text}</Annotation></Annotations>'
    )
    assert area(path, "Tumor") == 100
    assert "Ignored: lines or open outlines (1)" in report(path, "Tumor")
    assert "Stroma." in report(path, "Tumor").partition("leaves out")[2]


def test_detections_of_every_qupath_version_lines_and_points_are_named(tmp_path, report):
    cell = shapely.box(20, 20, 30, 30)
    path = qupath(
        tmp_path / "a.geojson",
        feature(shapely.box(0, 0, 10, 10)),
        feature(cell) | {"id": "PathCellObject"},
        feature(cell, object_type="detection"),
        feature(cell, objectType="tile"),
        feature(shapely.LineString(square(40, 50))),
        feature(shapely.MultiPoint([(1, 1), (2, 2)])),
    )
    assert area(path, "Tumor") == 100
    assert "Ignored: detections (3), lines or open outlines (1), points (2)" in report(path)


def test_qupaths_subclasses_names_and_nested_objects_count(tmp_path):
    child = feature(shapely.box(50, 50, 51, 51), classification="Tumor: In situ")
    path = qupath(
        tmp_path / "a.geojson",
        feature(shapely.box(0, 0, 10, 10), classification={"names": ["Tumor", "Invasive"]}),
        feature(shapely.box(40, 40, 60, 60), classification=None, name="Bed", childObjects=[child]),
    )
    assert [area(path, c) for c in ("Tumor", "tumor:invasive", "Bed")] == [101, 100, 400]


def test_files_that_match_no_slide_are_named(tmp_path, caplog):
    tcga = "TCGA-01-DX1.0a1b2c3d-0000-1111-2222-333344445555"
    for name in ("a.ome.tif.geojson", "S1.2.xml", "TCGA-01-DX1.xml", "typo.json", "S1.qpdata"):
        (tmp_path / name).touch()
    found = find_annotations(tmp_path, ["a", "S1", tcga])
    assert found == {"a": tmp_path / "a.ome.tif.geojson", tcga: tmp_path / "TCGA-01-DX1.xml"}
    assert all(name in caplog.text for name in ("S1.2.xml", "typo.json", "S1.qpdata"))


def test_a_missing_class_names_the_file_that_could_not_be_read(tmp_path):
    (tmp_path / "a.xml").write_text("<a")
    with pytest.raises(InputError, match=r"a\.xml cannot be read"):
        report_annotations([tmp_path / "a.xml"], Annotating(region_classes="Tumor"))


@pytest.mark.parametrize("name", ["a.xml", "a.geojson"])
def test_too_many_points_are_refused_before_parsing(tmp_path, monkeypatch, name):
    path = tmp_path / name
    if name == "a.xml":
        asap(path, [("Tumor", [*square(0, 10), (0, 0)])])
    else:
        qupath(path, feature(shapely.box(0, 0, 10, 10), color=[1, 2, 3]))
    monkeypatch.setattr(limits, "ANNOTATION_POINTS", 5)
    assert area(path) == 100
    monkeypatch.setattr(limits, "ANNOTATION_POINTS", 4)
    path.write_text(path.read_text()[:-1])  # a parser would complain of this instead
    with pytest.raises(SlideError, match="over 4 points"):
        read_annotations(path)


def test_real_files_are_reported(data, report):
    text = report(data / "annotations/asap/CMU-1_classification.xml", "malignant")
    assert "Areas used: malignant (2). Not chosen: benign (2). Ignored: points (1)." in text
    assert "Areas used: I (2), UT (1)." in report(data / "annotations/qupath/qupath05.geojson")


def test_a_real_aperio_file_gives_the_areas_that_it_states(data):
    found = read_annotations(next(data.glob("annotations/aperio/*.xml")))
    assert [each.label for each in found] == ["CaP", "CaP", "Layer 3", "Layer 4"]
    stated = [29046449.6, 641099844.1, 3853031.2, 8308723.7]
    assert [each.shape.area for each in found] == pytest.approx(stated, rel=2e-3)


def test_a_freehand_outline_that_is_called_a_rectangle_keeps_its_shape(tmp_path):
    ring = [(0, 0), (10, 0), (10, 5), (5, 5), (5, 10), (0, 10)]
    assert area(asap(tmp_path / "a.xml", [("Tumor", ring)], kind="Rectangle")) == 75
