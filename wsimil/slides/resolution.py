"""Which resolution a slide has. Nothing is guessed."""

from collections.abc import Mapping

from wsimil.base.errors import SlideError
from wsimil.files.records import Record
from wsimil.settings import PLAUSIBLE_MPP

_REMEDY = "Give the real resolution with --slide-mpp, or in an `mpp` column of a slide table."
_FINEST_MPP = 0.11
"""A finer value needs an objective to match. A 10× scan tagged ten times too fine has 0.1."""
_MPP_AT_1X = (6.2, 15)
"""The range of resolution × objective power among scanners. 20× is about 0.5 µm per pixel."""


def _number(properties: Mapping[str, str], name: str) -> float | None:
    value = float(properties.get(f"openslide.{name}", 0))
    return value if 0 < value < float("inf") else None


class StatedResolution(Record):
    """What a slide's file says of its resolution."""

    mpp_x: float | None = None
    mpp_y: float | None = None
    objective: float | None = None

    @classmethod
    def of(cls, properties: Mapping[str, str]) -> "StatedResolution":
        """Read OpenSlide's properties."""
        x, y, power = (_number(properties, key) for key in ("mpp-x", "mpp-y", "objective-power"))
        return cls(mpp_x=x, mpp_y=y, objective=power)

    def problem(self) -> str | None:
        """Say why the file's resolution cannot be used, if it cannot."""
        if (mpp := self.mpp_x) is None:
            return "the file gives no resolution"
        claim = f"the file says {mpp:.4g} µm per pixel"
        if self._oblong_mpp():
            return f"{claim} across but {self.mpp_y:.4g} down"
        if not PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1]:
            return f"{claim}, which no slide scanner produces"
        if mpp < _FINEST_MPP and not self._fits_objective(mpp):
            return f"{claim}, which is finer than usual scanners and may be ten times too fine"
        if self.objective and mpp * self.objective <= _MPP_AT_1X[1] / 10:
            return f"{claim}, which is far too fine for its {self.objective:g}× objective"
        return None

    def known_mpp(self, table_mpp: float | None, slide_mpp: float | None) -> float | None:
        """Return the table's resolution, else a plausible one of the file, else the flag's.

        Pixels that are not square have no single resolution, whatever is given.
        """
        if self._oblong_mpp():
            return None
        return table_mpp or (slide_mpp if self.problem() else self.mpp_x)

    def resolve(self, name: str, table_mpp: float | None, slide_mpp: float | None) -> float:
        """Return `known_mpp`, or refuse the slide `name` if there is none."""
        if mpp := self.known_mpp(table_mpp, slide_mpp):
            return mpp
        oblong = self._oblong_mpp()
        remedy = _how_to_make_square(*oblong) if oblong else _REMEDY
        raise SlideError(f"{name}: {self.problem()}. {remedy}")

    def objective_warning(self, mpp: float) -> str | None:
        """Return a warning if the objective's power contradicts the resolution."""
        if self.objective and not self._fits_objective(mpp):
            return (
                f"the file says {self.objective:g}×, which does not fit {mpp:.3g} µm per pixel; "
                "the resolution is used, and a slide table can override it"
            )
        return None

    def _fits_objective(self, mpp: float) -> bool:
        return _MPP_AT_1X[0] <= mpp * (self.objective or 0) <= _MPP_AT_1X[1]

    def _oblong_mpp(self) -> tuple[float, float] | None:
        """Return the resolution across and down, if they differ."""
        x, y = self.mpp_x, self.mpp_y
        # A screen's or printer's default, such as 72 × 96 dpi, says nothing about the pixels.
        if x and y and abs(x / y - 1) > 0.02 and min(x, y) <= PLAUSIBLE_MPP[1]:
            return x, y
        return None


def _how_to_make_square(mpp_x: float, mpp_y: float) -> str:
    mpp = min(mpp_x, mpp_y)
    per_mm = f"{1000 / mpp:.6g}"
    options = f"tile,pyramid,bigtiff,compression=jpeg,Q=90,xres={per_mm},yres={per_mm}"
    return (
        "Tiles need square pixels, and neither --slide-mpp nor a slide table can make them square. "
        "Resample the slide, for example with "
        f'`vips resize SLIDE "square.tif[{options}]" {mpp_x / mpp:.6g} --vscale {mpp_y / mpp:.6g}`'
        ". If its pixels are in fact square, correct the file's resolution tags."
    )
