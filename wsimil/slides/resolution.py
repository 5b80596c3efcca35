"""Which resolution a slide has. Nothing is guessed."""

from collections.abc import Mapping

from wsimil.errors import SlideError
from wsimil.files import Record
from wsimil.settings import PLAUSIBLE_MPP

_REMEDY = "Give the real resolution with --slide-mpp, or in an `mpp` column of a slide table."


def _number(properties: Mapping[str, str], name: str) -> float | None:
    value = float(properties.get(f"openslide.{name}", 0))
    return value if 0 < value < float("inf") else None


class Stated(Record):
    """What a slide's file says of its resolution."""

    mpp_x: float | None = None
    mpp_y: float | None = None
    objective: float | None = None

    @classmethod
    def of(cls, properties: Mapping[str, str]) -> "Stated":
        """Read OpenSlide's properties."""
        x, y, power = (_number(properties, key) for key in ("mpp-x", "mpp-y", "objective-power"))
        return cls(mpp_x=x, mpp_y=y, objective=power)

    def problem(self) -> str | None:
        """Say why the file's resolution cannot be used, if it cannot."""
        x, y = self.mpp_x, self.mpp_y or self.mpp_x
        if x is None or y is None:
            return "the file gives no resolution"
        if not PLAUSIBLE_MPP[0] <= x <= PLAUSIBLE_MPP[1]:
            return f"the file says {x:.4g} µm per pixel, which no slide scanner produces"
        if abs(x / y - 1) > 0.02:
            return f"the file says {x:.4g} µm per pixel across but {y:.4g} down"
        return None

    def resolve(self, name: str, table_mpp: float | None, slide_mpp: float | None) -> float:
        """Return the table's resolution, else a plausible one of the file, else the flag's."""
        problem = self.problem()
        if mpp := table_mpp or (slide_mpp if problem else self.mpp_x):
            return mpp
        raise SlideError(f"{name}: {problem}. {_REMEDY}")

    def doubt(self, mpp: float) -> str | None:
        """Warn if the objective's power contradicts the resolution. 20× is about 0.5 µm."""
        if self.objective and not 6.2 <= mpp * self.objective <= 15:
            return (
                f"the file says {self.objective:g}×, which does not fit {mpp:.3g} µm per pixel; "
                "the resolution is used, and a slide table can override it"
            )
        return None
