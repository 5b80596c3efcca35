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


def write_zarr(path, pixels, version=2, axes="cyx", scale=(0.5, "micrometer"), fill=0):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    datasets = []
    for level, step in enumerate(STEPS):
        data = reduced(pixels, step).transpose(["yxc".index(axis) for axis in axes])
        chunks = tuple(1 if axis == "c" else 256 for axis in axes)
        group.create_array(str(level), data=data, chunks=chunks, fill_value=fill)
        scales = [1 if axis == "c" else scale[0] * step for axis in axes]
        steps = [{"type": "scale", "scale": scales}]
        datasets.append({"path": str(level), "coordinateTransformations": steps})
    space = {"type": "space", "unit": scale[1]}
    described = [{"name": axis} | ({"type": "channel"} if axis == "c" else space) for axis in axes]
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


def write_picture(path, pixels):
    Image.fromarray(pixels).save(path, quality=95, dpi=(300, 300))
    return path


def write_czi(path, pixels):
    """Write one uncompressed block. It names a time point, for which OpenSlide refuses it."""

    def segment(name, body):
        return struct.pack("<16sqq", name, len(body), len(body)) + body

    height, width = pixels.shape[:2]
    distances = "".join(f'<Distance Id="{axis}"><Value>5e-7</Value></Distance>' for axis in "XY")
    xml = (
        f"<ImageDocument><Metadata><Information><Image><SizeX>{width}</SizeX><SizeY>{height}</SizeY>"
        f"</Image></Information><Scaling><Items>{distances}</Items></Scaling></Metadata>"
        "</ImageDocument>"
    ).encode()
    metadata = segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(xml), 0) + xml)
    sizes = {b"X": width, b"Y": height, b"C": 1, b"T": 1}
    dimensions = b"".join(struct.pack("<4siifi", k, 0, n, 0, n) for k, n in sizes.items())

    def entry(position):
        return struct.pack("<2siqii6xi", b"DV", 3, position, 0, 0, len(sizes)) + dimensions

    def directory(position):
        return segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", 1) + entry(position))

    directory_at = 544 + len(metadata)
    block_at = directory_at + len(directory(0))
    header = struct.pack("<ii8x32xiqqiq", 1, 0, 0, directory_at, 544, 0, 0).ljust(512, b"\0")
    start = (struct.pack("<iiq", 0, 0, pixels.size) + entry(block_at)).ljust(256, b"\0")
    block = segment(b"ZISRAWSUBBLOCK", start + pixels[..., ::-1].tobytes())
    path.write_bytes(segment(b"ZISRAWFILE", header) + metadata + directory(block_at) + block)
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
    "strips.tif": (partial(write_strips, compression="lzw"), "tifffile", 1),
    "jpeg-strips.tif": (partial(write_strips, compression="jpeg"), "tifffile", 1),
    "folder.ome.zarr": (write_zarr, "zarr", 3),
    "zipped.ome.zarr.zip": (write_zipped_zarr, "zarr", 3),
    "core.png": (write_picture, "pillow", 1),
    "photo.jpg": (write_picture, "pillow", 1),
    "zeiss.czi": (write_czi, "fastslide", 1),
}
