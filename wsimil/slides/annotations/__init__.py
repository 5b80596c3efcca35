"""Drawn regions from QuPath GeoJSON, ASAP XML and Aperio XML, in level-0 pixels."""

from wsimil.slides.annotations.files import find_annotations, read_annotations
from wsimil.slides.annotations.selection import centres_inside, check_classes, drawn_area
from wsimil.slides.annotations.shapes import Annotation

__all__ = [
    "Annotation",
    "centres_inside",
    "check_classes",
    "drawn_area",
    "find_annotations",
    "read_annotations",
]
