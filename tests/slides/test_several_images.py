import numpy as np
import pytest
import tifffile

import wsimil
from tests.making import tissue, write_tiff
from wsimil import SlideError
from wsimil.settings import Tiling, Tissue
from wsimil.slides.formats import open_slide
from wsimil.slides.tiff import focal_planes
from wsimil.slides.tiles import tile_reader
from wsimil.tiling.layout import lay_tiles

TILED = {"tile": (256, 256), "compression": "zlib", "photometric": "rgb"}
LEICA_IMAGE = """<image><pixels sizeX="{px}" sizeY="{px}">{levels}</pixels>
<view sizeX="{nm}" sizeY="{nm}" offsetX="{x}" offsetY="0"/>
<scanSettings><objectiveSettings><objective>{power}</objective></objectiveSettings>
<illuminationSettings><illuminationSource>brightfield</illuminationSource></illuminationSettings>
</scanSettings></image>"""


def page(width, height, mpp=0.5, **options):
    if mpp:
        options |= {"resolution": (1e4 / mpp, 1e4 / mpp), "resolutionunit": "CENTIMETER"}
    return {"data": tissue(width, height), **TILED, "metadata": None, **options}


def write_pages(path, *pages):
    with tifffile.TiffWriter(path) as tiff:
        for each in pages:
            tiff.write(**each)
    return path


def write_scn(path, images, pages):
    """Each image is (x in pixels, objective, [(edge, level, focal plane, page)])."""
    parts = []
    for x, power, levels in images:
        tags = [
            f'<dimension sizeX="{n}" sizeY="{n}" r="{r}" z="{z}" ifd="{i}"/>'
            for n, r, z, i in levels
        ]
        px = levels[0][0]
        parts.append(
            LEICA_IMAGE.format(px=px, nm=500 * px, x=500 * x, power=power, levels="".join(tags))
        )
    pages[0]["description"] = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="1000500" sizeY="1000500"><barcode/>{"".join(parts)}</collection></scn>'
    )
    return write_pages(path, *pages)


def laid(path):
    with open_slide(path) as slide:
        return lay_tiles(slide, 0.5, Tiling(), Tissue())


def test_z_stacks_are_refused_for_what_they_are(fast, tmp_path):
    folder, ome = tmp_path / "slides", {"axes": "YXS", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    write_tiff(folder / "stack.svs", tissue(512, 512), levels=(1, 4) * 3)
    write_tiff(folder / "flat.svs", tissue(512, 512), levels=(1, 1))
    stack = page(512, 512, data=np.stack([tissue(512, 512)] * 3), metadata=ome | {"axes": "ZYXS"})
    write_pages(folder / "z.ome.tif", stack)
    causes = {"stack": "3 images", "flat": "2 images", "z.ome": "3 focal"}
    for outcome in (wsimil.check(folder), wsimil.embed(folder, out=tmp_path / "store", **fast)):
        for slide_id, cause in causes.items():
            assert f"holds {cause}" in outcome.failed[slide_id]


@pytest.mark.parametrize("mpp", [0.5, None])
@pytest.mark.parametrize("size", [(512, 512), (400, 256), (256, 700), (800, 800)])
def test_a_second_page_with_a_scan_is_refused(tmp_path, size, mpp):
    path = write_pages(tmp_path / "a.tif", page(512, 512, mpp), page(*size, mpp))
    with pytest.raises(SlideError, match="holds 2 images"):
        laid(path)
    with open_slide(path) as slide, pytest.raises(SlideError, match="holds 2 images"):
        tile_reader(slide, np.array([[0, 0]]), 256, 1)


def test_levels_labels_and_thumbnails_are_not_further_images(tmp_path):
    others = [
        page(256, 256, subfiletype=1),
        page(128, 128, mpp=2),
        page(300, 100, description="macro"),
        page(200, 90, mpp=None, tile=None),
        page(200, 90, mpp=352.8, tile=None),
    ]
    layout = laid(write_pages(tmp_path / "a.tif", page(512, 512), *others))
    assert (len(layout.coords), layout.warnings) == (4, [])


def test_all_scenes_of_a_leica_file_are_tiled_or_it_is_refused(tmp_path):
    def two_scenes(name, power):
        macro = (0, 1, [(2001, 0, 0, 0)])
        images = [macro, (0, 20, [(512, 0, 0, 1)]), (1024, power, [(512, 0, 0, 2)])]
        return write_scn(
            tmp_path / name, images, [page(2001, 2001), page(512, 512), page(512, 512)]
        )

    assert set(laid(two_scenes("a.scn", 20)).coords[:, 0]) == {0, 256, 1024, 1280}
    with pytest.raises(SlideError, match=r"dissimilar main images.*export each of its images"):
        laid(two_scenes("b.scn", 40))


def test_a_leica_z_stack_is_read_with_a_warning(tmp_path):
    images = [(0, 20, [(512, 0, z, z) for z in range(3)])]
    path = write_scn(tmp_path / "a.scn", images, [page(512, 512) for _ in range(3)])
    assert "3 focal planes" in laid(path).warnings[0]
    assert "3 focal planes" in wsimil.check(path).rows[0]["warnings"]


def test_a_leica_level_is_not_interpolated(tmp_path):
    pages = [page(1001, 1001), page(250, 250, mpp=2)]
    path = write_scn(tmp_path / "a.scn", [(0, 20, [(1001, 0, 0, 0), (250, 1, 0, 1)])], pages)
    with open_slide(path) as slide:
        reader = tile_reader(slide, np.array([[403, 201]]), 400, 4)
        reader.read(range(1), out := np.empty((1, 100, 100, 3), np.uint8))
    assert np.array_equal(out[0], pages[1]["data"][50:150, 101:201])


def test_the_focal_planes_of_an_ndpi_file_are_counted(tmp_path):
    def tagged(power, z):
        return page(64, 64, extratags=[(65421, "f", 1, power), (65424, "i", 1, z)])

    pages = [tagged(power, z) for power in (20, 5) for z in (-1000, 0, 1000)]
    assert focal_planes(write_pages(tmp_path / "a.tif", *pages, tagged(-1, 7))) == 3
