"""`wsimil doctor`: is this machine, or this cluster, ready?"""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Unpack

from wsimil import settings as groups
from wsimil.diagnostics.checks import Check, recording_failure
from wsimil.diagnostics.inputs import holding_a_lock, sample_slides
from wsimil.diagnostics.machine import software
from wsimil.diagnostics.report import as_outcome
from wsimil.embedding.specs import choose_encoders
from wsimil.jobs.doctor import check_workers
from wsimil.messages.outcome import Outcome
from wsimil.settings import Compute, Inference, PathLike, Settings, lists_settings
from wsimil.settings.keywords import DoctorKeywords
from wsimil.slides.find import Slides

log = logging.getLogger(__name__)


@lists_settings(groups.DOCTOR)
def doctor(
    slides: Slides | None = None,
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    **settings: Unpack[DoctorKeywords],
) -> Outcome:
    """Test the weights, the locks in `out`, the cluster and each worker's device, and time them.

    Reading is timed on a few of `slides`, or else on a synthetic one. The outcome has a row for
    each check, and `failed` has those that failed. Neither names a slide, a path or the user.
    """
    chosen = Settings(groups.DOCTOR, config, settings)
    sources = sample_slides(slides) if slides else []
    folder = Path(out).absolute() if out else None
    log.info("Running the checks. This takes about a minute.")
    checks = [Check(name="software", status="note", detail=software())]
    sections, encoders, lock = {"This machine": checks}, [], None

    with recording_failure("weights", checks):
        encoders = choose_encoders(chosen, None)
        names = ", ".join(encoder.name for encoder in encoders)
        checks.append(Check(name="weights", status="ok", detail=f"Loaded {names}."))

    with ExitStack() as stack:
        if folder:
            with recording_failure("locks", checks):
                lock = stack.enter_context(holding_a_lock(folder))
                detail = "The output folder can be written and locked."
                checks.append(Check(name="locks", status="ok", detail=detail))
        else:
            detail = "Not tested. Give --out the folder that you will write to."
            checks.append(Check(name="locks", status="note", detail=detail))

        with recording_failure("cluster", checks):
            cluster, reports = check_workers(
                chosen[Compute],
                encoders=encoders,
                inference=chosen[Inference],
                slides=sources,
                held_lock=lock,
            )
            checks.append(cluster)
            for number, report in enumerate(reports, 1):
                place = f" ({report.place})" if report.place else ""
                sections[f"Worker {number}{place}"] = report.checks
    return as_outcome(sections, chosen, out=folder, slides=sources)
