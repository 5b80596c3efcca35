"""Before a store is filled: refuse to discard features unasked, and say which ones do go."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from wsimil.base.errors import InputError, counted
from wsimil.jobs.slide import SlideJob

log = logging.getLogger(__name__)

_THREADS = 8
"""A slide that was copied elsewhere is read in part, to see that it is the same scan."""


def check_losses(jobs: Sequence[SlideJob]) -> None:
    """Refuse the run if a job would discard features that it may not, and else log what goes."""
    refused: dict[str, list[str]] = defaultdict(list)
    allowed: dict[str, list[str]] = defaultdict(list)
    with ThreadPoolExecutor(_THREADS) as threads:
        for job, losses in zip(jobs, threads.map(SlideJob.losses, jobs), strict=True):
            for loss in losses:
                slides = allowed if loss.cause in job.request.may_discard else refused
                slides[loss.words].append(job.request.source.id)
    if refused:
        causes = " ".join(counted(words[0].upper() + words[1:], s) for words, s in refused.items())
        raise InputError(
            f"This run would discard features in {jobs[0].request.store.root}. {causes} "
            "Choose another store, or give --replace to discard them."
        )
    for words, ids in allowed.items():
        log.warning(
            "%s", counted(f"Stored features that no longer fit are discarded: {words}", ids)
        )
