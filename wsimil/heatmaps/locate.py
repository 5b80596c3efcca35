"""Find a result's slide again, and make sure that it is the one that was embedded."""

from collections.abc import Sequence
from pathlib import Path

from wsimil.errors import SlideError
from wsimil.files import possible_locations
from wsimil.outputs.results import SlideResult
from wsimil.slides.find import Source, source_at
from wsimil.slides.formats import open_slide


def locate(result: SlideResult, moved: Source | None, near: Sequence[Path]) -> SlideResult:
    """Return the result with its slide's present path. A heatmap on another slide is refused.

    `moved` is where the user says the slide is. Without it, a slide that has left its recorded path
    is looked for around the folders `near`, in case they were all moved together.
    """
    source = moved or _find(result, near)
    if source is None:
        return result
    if result.fingerprint and source.fingerprint() != result.fingerprint:
        raise SlideError(
            f"{source.path} is not the file that was embedded. "
            "Give the right one with --slides, or predict on this one."
        )
    plane = result.plane
    if plane is None or not result.fingerprint:  # imported: only the file can tell its size
        with open_slide(source.path) as slide:
            mpp = slide.stated.known_mpp(source.table_mpp, None)
            found = slide.plane.model_copy(update={"mpp": mpp or (plane and plane.mpp)})
        if plane and plane.whole != found.whole:
            raise SlideError(f"{source.path} differs in size from the slide that was embedded.")
        plane = found
    return result.model_copy(update={"path": str(source.path), "plane": plane})


def _find(result: SlideResult, near: Sequence[Path]) -> Source | None:
    if not result.path:
        return None
    recorded = Path(result.path)
    if recorded.exists():
        return source_at(recorded)
    places = (place for folder in near for place in possible_locations(recorded, folder))
    sources = (source_at(place) for place in places if place.is_file())
    return next((source for source in sources if source.fingerprint() == result.fingerprint), None)
