"""Where the time of embedding went."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

STEPS = ("tiling", "loading", "reading", "waiting", "encoding", "writing")


class Clock(Counter[str]):
    """Milliseconds by step, summed over threads. A clock belongs to one thread."""

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Add the time of a block to a step."""
        start = time.perf_counter()
        try:
            yield
        finally:
            self[name] += round(1000 * (time.perf_counter() - start))


def explain_time(clock: Counter[str], *, on_gpu: bool) -> str:
    """Say how long each step took, and what would help."""
    times = ", ".join(f"{step} {clock[step] / 1000:.1f} s" for step in STEPS)
    slowest = max((step for step in STEPS if step != "waiting"), key=lambda step: clock[step])
    if slowest == "reading" and clock["waiting"] > clock["reading"] / 2:
        slowest = "encoding"  # readers that queue for the encoder are not what holds it up
    advice = {
        "tiling": "Finding tissue took longest: slides with a pyramid tile faster.",
        "loading": "Loading the encoder took longest: that happens once, however many slides.",
        "reading": "The encoder was short of tiles: more cores, or --scratch, would help.",
        "encoding": f"The encoder set the pace: {'more GPUs' if on_gpu else 'a GPU'} would help.",
        "writing": "Writing took longest: put the store on a faster disk.",
    }
    return (
        f"{advice[slowest]} Summed over threads and readers: {times} (waiting is for the encoder)."
    )
