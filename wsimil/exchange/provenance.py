"""What an export adds to another tool's file, so that importing it again loses nothing."""

from wsimil.files.records import Record
from wsimil.settings import Tiling
from wsimil.store.records import FeatureRecord, SlideRecord


class Provenance(Record):
    """The JSON in the attribute `wsimil` of an exported .h5 file."""

    tiling: Tiling | None
    slide: SlideRecord
    features: FeatureRecord
