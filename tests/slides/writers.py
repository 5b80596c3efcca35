"""Write one picture in each format that has a reader, the way that other programs write it."""

import re
import shutil
import struct
from functools import partial

import numpy as np
import tifffile
import zarr
from PIL import Image

from tests.making import write_tiff

STEPS = (1, 2, 4)


def reduced(pixels, step):
    """Round the size down, as Bio-Formats and vips do."""
    height, width = (edge // step * step for edge in pixels.shape[:2])
    return np.asarray(Image.fromarray(pixels[:height, :width]).reduce(step))


def write_ome(path, *scenes, axes="YXS", steps=STEPS, size=(0.5, "µm"), extra=None, **options):
    """Each scene is its pixels, or its pixels and a dict of its own `steps` and metadata."""
    options = {"tile": (256, 256), "compression": "zlib"} | options
    options["photometric"] = "minisblack" if axes == "CYX" else "rgb"
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for scene in scenes:
            pixels, own = scene if isinstance(scene, tuple) else (scene, {})
            metadata = {"axes": axes} | (extra or {})
            for axis in "XY":
                metadata |= {f"PhysicalSize{axis}": size[0], f"PhysicalSize{axis}Unit": size[1]}
            levels = [reduced(pixels, step) for step in own.get("steps", steps)]
            first, *rest = (each if axes == "YXS" else each.transpose(2, 0, 1) for each in levels)
            metadata = {k: v for k, v in (metadata | own).items() if v and k != "steps"}
            tiff.write(first, subifds=len(rest) or None, metadata=metadata, **options)
            for level in rest:
                tiff.write(level, subfiletype=1, metadata=None, **options)
    return path


def write_bgr_pages(path, pixels):
    colours = {"Channel": {"Color": [0x0000FFFF, 0x00FF00FF, -0x00FFFF01]}}
    return write_ome(path, pixels[..., ::-1], axes="CYX", size=(5e-4, "mm"), extra=colours)


def write_ome_with_level_pages(path, pixels):
    """As vips does without --subifd, and with the usual description, which names no pages."""
    xml = tifffile.OmeXml()
    height, width = pixels.shape[:2]
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    xml.addimage("uint8", pixels.shape, (1, 1, 1, height, width, 3), axes="YXS", **sizes)
    text = re.sub("<TiffData[^>]*>", "", xml.tostring())
    with tifffile.TiffWriter(path) as tiff:
        for step in STEPS:
            own = {"subfiletype": 1} if step > 1 else {"description": text.encode()}
            tiff.write(reduced(pixels, step), tile=(128, 128), metadata=None, **own)
    return path


def write_zarr(
    path, pixels, version=2, axes="cyx", scale=(0.5, "micrometer"), fill=0, steps=STEPS, names=None
):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    datasets = []
    for level, step in enumerate(steps):
        data = reduced(pixels, step).transpose(["yxc".index(axis) for axis in axes])
        chunks = tuple(1 if axis == "c" else 256 for axis in axes)
        group.create_array(str(level), data=data, chunks=chunks, fill_value=fill)
        scales = [1 if axis == "c" else scale[0] * step for axis in axes]
        scaling = [{"type": "scale", "scale": scales}]
        datasets.append({"path": str(level), "coordinateTransformations": scaling})
    space = {"type": "space", "unit": scale[1]}
    described = [
        {"name": name} | ({"type": "channel"} if axis == "c" else space)
        for axis, name in zip(axes, names or axes, strict=True)
    ]
    attributes = {"multiscales": [{"axes": described, "datasets": datasets}]}
    group.attrs.update({"ome": attributes} if version == 3 else attributes)
    return path


def write_zipped_zarr(path, pixels):
    folder = write_zarr(path.with_suffix(""), pixels, 3, "yxc", (500, "nanometer"))
    shutil.make_archive(folder, "zip", folder.parent, folder.name)
    shutil.rmtree(folder)
    return path


def write_strips(path, pixels, **options):
    per_cm = {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path, pixels, rowsperstrip=48, photometric="rgb", **per_cm | options)
    return path


def write_subifds(path, pixels, **options):
    """A plain TIFF, as `vips tiffsave --pyramid --subifd` writes it."""
    options = {"tile": (256, 256), "compression": "zlib", "metadata": None} | options
    options = {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER"} | options
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(pixels, subifds=len(STEPS) - 1, **options)
        for step in STEPS[1:]:
            tiff.write(reduced(pixels, step), subfiletype=1, **options)
    return path


def write_flattened(path, *scenes, **options):
    """As `bfconvert` writes a CZI: each level is an image, with level 0's resolution."""
    levels = [reduced(pixels, step) for pixels in scenes for step in STEPS]
    return write_ome(path, *levels, steps=(1,), **options)


def with_alpha(pixels, alpha=255):
    return np.dstack([pixels, np.broadcast_to(np.uint8(alpha), pixels.shape[:2])])


def write_composite(path, pixels, **metadata):
    """As ImageJ saves an RGB picture after Make Composite."""
    metadata = {"axes": "CYX", "mode": "composite", "unit": "um"} | metadata
    planes = pixels.transpose(2, 0, 1)
    tifffile.imwrite(path, planes, imagej=True, resolution=(2, 2), metadata=metadata)
    return path


def write_picture(path, pixels):
    Image.fromarray(pixels).save(path, quality=95, dpi=(300, 300))
    return path


def write_czi(path, *scenes, dimension=b"T"):
    """Write an uncompressed block for each scene, 1,000 px apart.

    OpenSlide refuses a file that names time points, and reads one that names scenes, with "S".
    """

    def segment(name, body):
        return struct.pack("<16sqq", name, len(body), len(body)) + body

    def entry(index, position):
        (height, width, _), kind = scenes[index].shape, 2 + scenes[index].itemsize
        spans = {b"X": (1000 * index, width), b"Y": (0, height), b"C": (0, 1)}
        spans |= {dimension: (index, 1)}
        sizes = b"".join(struct.pack("<4siifi", k, at, n, 0, n) for k, (at, n) in spans.items())
        return struct.pack("<2siqii6xi", b"DV", kind, position, 0, 0, len(spans)) + sizes

    width, height = 1000 * len(scenes[1:]) + scenes[-1].shape[1], max(map(len, scenes))
    distances = "".join(f'<Distance Id="{axis}"><Value>5e-7</Value></Distance>' for axis in "XY")
    xml = (
        f"<ImageDocument><Metadata><Information><Image><SizeX>{width}</SizeX><SizeY>{height}</SizeY>"
        f"<SizeS>{len(scenes)}</SizeS><PixelType>Bgr{24 * scenes[0].itemsize}</PixelType></Image>"
        f"</Information><Scaling><Items>{distances}</Items></Scaling></Metadata></ImageDocument>"
    ).encode()
    metadata = segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(xml), 0) + xml)
    metadata += segment(b"ZISRAWATTDIR", bytes(256))
    directory_at = 544 + len(metadata)
    first_block_at = directory_at + 160 + len(scenes) * len(entry(0, 0))
    entries = blocks = b""
    for index, pixels in enumerate(scenes):
        entries += (own := entry(index, first_block_at + len(blocks)))
        start = (struct.pack("<iiq", 0, 0, pixels.nbytes) + own).ljust(256, b"\0")
        blocks += segment(b"ZISRAWSUBBLOCK", start + pixels[..., ::-1].tobytes())
    directory = segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(scenes)) + entries)
    places = (directory_at, 544, 0, directory_at - 288)
    header = struct.pack("<ii8x32xiqqiq", 1, 0, 0, *places).ljust(512, b"\0")
    path.write_bytes(segment(b"ZISRAWFILE", header) + metadata + directory + blocks)
    return path


def write_vms(path, pixels):
    """Write two JPEGs side by side and their map. The width must be a multiple of 128."""
    (height, width, _), half = pixels.shape, pixels.shape[1] // 2
    parts = {
        "ImageFile": (f"{path.stem} - 1.jpg", pixels[:, :half]),
        "ImageFile(1,0)": (f"{path.stem} - 1(1,0).jpg", pixels[:, half:]),
        "MapFile": (f"{path.stem}_map2.jpg", reduced(pixels, 8)),
    }
    lines = ["[Virtual Microscope Specimen]", "NoLayers=1", "NoJpegColumns=2", "NoJpegRows=1"]
    lines += [f"PhysicalWidth={500 * width}", f"PhysicalHeight={500 * height}"]
    path.parent.mkdir(parents=True, exist_ok=True)
    for key, (name, part) in parts.items():
        options = {"quality": 95, "subsampling": 0, "restart_marker_rows": 1}
        Image.fromarray(part).save(path.with_name(name), **options)
        lines.append(f"{key}={name}")
    path.write_bytes("\r\n".join([*lines, ""]).encode())
    return path


# Each file's name, with its writer, its reader and its number of levels.
KINDS = {
    "aperio.svs": (partial(write_tiff, levels=(1, 2, 4), colour=None), "openslide", 3),
    "interleaved.ome.tif": (write_ome, "tifffile", 3),
    "jpeg.ome.tif": (partial(write_ome, compression="jpeg", size=(500, "nm")), "tifffile", 3),
    "planes.ome.tiff": (partial(write_ome, axes="SYX", planarconfig="separate"), "tifffile", 3),
    "pages.ome.tif": (write_bgr_pages, "tifffile", 3),
    "flat.ome.tif": (partial(write_ome, steps=(1,), tile=None, rowsperstrip=100), "tifffile", 1),
    "no-subifds.ome.tif": (write_ome_with_level_pages, "tifffile", 3),
    "flattened.ome.tif": (write_flattened, "tifffile", 3),
    "subifds.tif": (write_subifds, "tifffile", 3),
    "strips.tif": (partial(write_strips, compression="lzw"), "tifffile", 1),
    "jpeg-strips.tif": (partial(write_strips, compression="jpeg"), "tifffile", 1),
    "folder.ome.zarr": (write_zarr, "zarr", 3),
    "zipped.ome.zarr.zip": (write_zipped_zarr, "zarr", 3),
    "core.png": (write_picture, "pillow", 1),
    "photo.jpg": (write_picture, "pillow", 1),
    "zeiss.czi": (write_czi, "fastslide", 1),
}
