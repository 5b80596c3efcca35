"""Find a result's slide again, and make sure that it is the one that was embedded."""

from pathlib import Path

from wsimil.errors import SlideError
from wsimil.heatmaps.results import SlideResult
from wsimil.slides.find import Source, source_at
from wsimil.slides.resolution import Stated
from wsimil.slides.slide import Slide


def locate(result: SlideResult, moved: Source | None) -> SlideResult:
    """Return the result with its slide's present path. A heatmap on another slide is refused."""
    known = Path(result.path) if result.path else None
    source = moved or (source_at(known) if known and known.exists() else None)
    if source is None:
        return result
    if result.fingerprint and source.fingerprint() != result.fingerprint:
        raise SlideError(
            f"{source.path} is not the file that was embedded. "
            "Give the right one with --slides, or predict on this one."
        )
    plane = result.plane
    if plane is None or not result.fingerprint:  # imported: the file is all there is to go by
        with Slide(source.path) as slide:
            stated = Stated.of(slide.properties)
            mpp = source.table_mpp or (None if stated.problem() else stated.mpp_x)
            found = slide.plane.model_copy(update={"mpp": mpp or (plane and plane.mpp)})
        if plane and plane.whole != found.whole:
            raise SlideError(f"{source.path} differs in size from the slide that was embedded.")
        plane = found
    return result.model_copy(update={"path": str(source.path), "plane": plane})
