"""The rules for blaming a job or a worker, over many simulated runs."""

import random
from collections import Counter

import pytest

from wsimil import WsimilError
from wsimil.cluster.dispatch import Dispatcher
from wsimil.cluster.task import Failure

JOBS = [f"s{n:02}" for n in range(40)]
DAMAGED = Failure("damaged")


def simulate(outcome, *, workers="abcd", slots=2, seed=0, jobs=JOBS):
    """Return each job's result and its number of tries. Failing is faster than working."""
    rng, dispatcher = random.Random(seed), Dispatcher(jobs)
    now, running, results, tries = 0, {}, {}, Counter()
    while dispatcher.unfinished:
        dispatcher.update_workers(dict.fromkeys(workers, slots), more_queued=False)
        for job, worker in dispatcher.assign():
            tries[job] += 1
            result = outcome(job, worker)
            running[job] = (now + rng.uniform(1, 5) * (10 if result == "ok" else 1), worker, result)
        results.update(dispatcher.take_failures())
        if not running:
            assert not dispatcher.unfinished, "it would wait for ever"
            break
        job = min(running, key=running.get)
        now, worker, result = running[job]
        if result == "crash":
            for lost in [name for name in running if running[name][1] == worker]:
                del running[lost]
                dispatcher.lost(lost)
            continue
        del running[job]
        if result == "ok":
            results[job] = result
            dispatcher.succeeded(job)
        else:
            dispatcher.failed(job, result)
    assert results.keys() == set(jobs)
    return results, tries


def retired(caplog):
    names = sorted(r.args[0] for r in caplog.records if r.levelname == "WARNING")
    caplog.clear()
    return "".join(names)


@pytest.mark.parametrize("slots", [1, 2])
@pytest.mark.parametrize("broken", ["b", "ab", "abc"])
@pytest.mark.parametrize("fault", [Failure("ECC"), "crash", Failure("no", worker_unusable=True)])
def test_broken_workers_are_retired_and_fail_no_slide(fault, broken, slots, caplog):
    def outcome(job, worker):
        return fault if worker in broken else "ok"

    for seed in range(20):
        results, _ = simulate(outcome, slots=slots, seed=seed)
        assert set(results.values()) == {"ok"}
        assert retired(caplog) == broken


@pytest.mark.parametrize("fault", [DAMAGED, "crash"])
@pytest.mark.parametrize("bad", [JOBS, JOBS[:20], JOBS[20:], JOBS[::3], JOBS[5:6]])
def test_bad_slides_retire_no_worker_and_are_tried_few_times(bad, fault, caplog):
    for seed in range(20):
        results, tries = simulate(lambda job, _: fault if job in bad else "ok", seed=seed)
        assert [job for job in JOBS if results[job] != "ok"] == bad
        assert max(tries.values()) <= (3 if fault == "crash" else 2)
        assert not retired(caplog)


def test_a_bad_slide_among_good_ones_is_tried_once():
    _, tries = simulate(lambda job, _: DAMAGED if job == "s05" else "ok")
    assert set(tries.values()) == {1}


def test_a_worker_that_breaks_later_is_retired_too(caplog):
    results, _ = simulate(lambda job, at: Failure("ECC") if at == "c" and job > "s12" else "ok")
    assert (set(results.values()), retired(caplog)) == ({"ok"}, "c")


def test_the_last_worker_is_never_retired(caplog):
    results, tries = simulate(lambda *_: DAMAGED, workers="a")
    assert (set(results.values()), set(tries.values())) == ({DAMAGED}, {1})
    assert not retired(caplog)


def test_a_run_stops_with_one_message_if_no_worker_can_use_its_gpu():
    with pytest.raises(WsimilError, match=r"No usable worker is left.*old driver"):
        simulate(lambda *_: Failure("old driver", worker_unusable=True))


def test_a_broken_worker_that_starts_first_leaves_the_slides_to_queued_ones():
    dispatcher, given = Dispatcher(JOBS), []
    for _ in JOBS:
        dispatcher.update_workers({"a": 1}, more_queued=True)
        for job, _ in list(dispatcher.assign()):
            given.append(job)
            dispatcher.failed(job, Failure("ECC"))
    assert (given, dispatcher.take_failures()) == (JOBS[:3], [])
