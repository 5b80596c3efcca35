import json

import pytest
import shapely

from wsimil import SlideError
from wsimil.base import limits
from wsimil.outputs.regions import write_features
from wsimil.settings import Annotating
from wsimil.slides.annotations import drawn_area, read_annotations
from wsimil.specs.geometry import Box, Plane

RING = shapely.box(0, 0, 100, 100).difference(shapely.box(40, 40, 60, 60))


def corners(tag, low, high):
    points = [(low, low), (high, low), (high, high), (low, high)]
    return "".join(f'<{tag} Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(points))


ASAP = f"""<ASAP_Annotations><Annotations>
<Annotation Type="Polygon" PartOfGroup="Tumor">{corners("Coordinate", 0, "100,0")}</Annotation>
<Annotation Type="Polygon" PartOfGroup="Exclusion">{corners("Coordinate", 40, 60)}</Annotation>
</Annotations></ASAP_Annotations>"""
APERIO = f"""<Annotations><Annotation Name="Tumor">
<Region NegativeROA="0">{corners("Vertex", 0, 100)}</Region>
<Region NegativeROA="1">{corners("Vertex", 40, 60)}</Region></Annotation></Annotations>"""
QUPATH = json.dumps(
    {
        "type": "Feature",
        "geometry": shapely.geometry.mapping(RING),
        "properties": {"classification": {"name": "Tumor"}},
    }
)


@pytest.mark.parametrize(("name", "text"), [("a.xml", ASAP), ("b.xml", APERIO), ("c.json", QUPATH)])
def test_holes_are_kept(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    ((label, shape),) = read_annotations(tmp_path / name)
    assert label == "Tumor"
    assert shape.equals(RING)


def test_only_geojson_counts_from_the_bounds(tmp_path):
    plane = Plane(width=5000, height=5000, bounds=Box(1000, 2000, 500, 500))
    (geojson := tmp_path / "a.geojson").write_text(QUPATH)
    (xml := tmp_path / "a.xml").write_text(ASAP)
    assert drawn_area(geojson, plane, Annotating()).bounds == (1000, 2000, 1100, 2100)
    assert drawn_area(geojson, plane, Annotating(qupath_origin="slide")).bounds == RING.bounds
    assert drawn_area(xml, plane, Annotating()).bounds == RING.bounds
    own = {"type": "Feature", "geometry": shapely.geometry.mapping(RING)}
    write_features(tmp_path / "own.geojson", [own], origin=(0, 0))
    assert drawn_area(tmp_path / "own.geojson", plane, Annotating()).bounds == RING.bounds


@pytest.mark.parametrize(
    "text", ['<!DOCTYPE a [<!ENTITY x "y">]><Annotations>&x;</Annotations>', "<other/>", "<a"]
)
def test_entities_and_other_xml_are_refused(tmp_path, text):
    (tmp_path / "a.xml").write_text(text)
    with pytest.raises(SlideError, match="cannot be read as annotations"):
        read_annotations(tmp_path / "a.xml")


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "a.json").open("wb") as file:
        file.truncate(limits.ANNOTATION_BYTES + 1)
    with pytest.raises(SlideError, match="is over 200 MB"):
        read_annotations(tmp_path / "a.json")


def test_real_files_give_valid_areas(data):
    found = {file.name: read_annotations(file) for file in data.glob("annotations/*/*")}
    assert all(a.shape.is_valid and a.shape.area > 0 for own in found.values() for a in own)
    assert [name for name, own in found.items() if not own] in ([], ["CMU-1_detection.xml"])
    assert any(p.interiors for a in found["holed.geojson"] for p in shapely.get_parts(a.shape))
