"""Drawn regions from QuPath GeoJSON, ASAP XML and Aperio XML, in level-0 pixels."""

from wsimil.slides.annotations.files import find_annotations, read_annotations
from wsimil.slides.annotations.selection import centres_inside, drawn_area, report_annotations
from wsimil.slides.annotations.shapes import Annotation

__all__ = [
    "Annotation",
    "centres_inside",
    "drawn_area",
    "find_annotations",
    "read_annotations",
    "report_annotations",
]
