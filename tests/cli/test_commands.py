import json
import os
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest
from typer.testing import CliRunner

import wsimil
from tests.making import cli, command, contents
from wsimil.cli.commands import app, with_settings
from wsimil.cli.console import reporting
from wsimil.messages.logs import report_failure

COMMANDS = [each.name or each.callback.__name__ for each in app.registered_commands]


def invoke(*arguments):
    return CliRunner().invoke(with_settings(COMMANDS), list(map(str, arguments)))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_with_an_example(name):
    assert f"Example: wsimil {name}" in invoke(name, "--help").output


def test_help_begins_with_the_main_flags_and_cuts_no_name():
    text = invoke("run", "--help").output
    assert "--label-column" in text.partition("Main options:")[2].partition("\n\n")[0]
    assert "--colour-augmentation / --no-colour-augmentation" in text
    assert "<bool>" not in text


def test_help_loads_nothing_heavy():
    run = [sys.executable, "-X", "importtime", "-m", "wsimil", "--help"]
    log = subprocess.run(run, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "numpy", "pydantic", "dask"}


def test_bad_usage_exits_with_2_and_starts_nothing(slides, tmp_path):
    for flags, said in ((["--tile-pix", 1], "--tile-px"), (["--mpp", 0], "--mpp should be")):
        ran = invoke("tile", slides, "--out", tmp_path / "store", *flags)
        assert (ran.exit_code, said in ran.output) == (2, True)
    assert not (tmp_path / "store").exists()


def test_a_failure_that_several_stages_meet_is_shown_once(capsys):
    with reporting():
        for slide_id in "aba":
            report_failure(slide_id, "it is empty.")
    assert capsys.readouterr().err.splitlines() == [
        f"error: {s} failed: it is empty." for s in "ab"
    ]


def test_a_failed_slide_exits_with_1_and_the_log_is_plain(slides, tmp_path):
    (slides / "[red]a.svs").touch()
    ran = cli("tile", slides, "--out", tmp_path / "store")
    assert (ran.returncode, "[red]a failed" in ran.stderr) == (1, True)
    assert "\x1b" not in ran.stderr
    assert "Traceback" not in ran.stderr
    status = json.loads(invoke("status", tmp_path / "store", "--json").stdout)
    assert (status["done"], status["failed"], status["left"]) == (3, 1, 0)


@pytest.mark.parametrize("stop", ["kill", "ctrl-c", "full disk"])
def test_a_stopped_run_leaves_no_process_and_resumes_to_the_clean_store(
    study, cohort, fast, tmp_path, stop
):
    def prepare():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
        if stop == "full disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    flags = ["--out", tmp_path, "--encoder", fast["encoder"], "--tile-px", 128, "--device", "cpu"]
    options = {"start_new_session": True, "preexec_fn": prepare}
    with subprocess.Popen(
        command("embed", cohort / "slides", *flags), stderr=subprocess.PIPE, text=True, **options
    ) as run:
        family = []
        while run.poll() is None and not any(tmp_path.glob("*.zarr")):
            family = psutil.Process(run.pid).children(recursive=True) or family
            time.sleep(0.05)
        if stop == "kill":
            run.kill()
        elif stop == "ctrl-c":
            os.killpg(run.pid, signal.SIGINT)
        said = run.communicate(timeout=60)[1]
    assert run.returncode == {"kill": -9, "ctrl-c": 130, "full disk": 1}[stop]
    assert stop == "kill" or "Traceback" not in said
    assert not [p for p in psutil.wait_procs(family, 5)[1] if p.status() != "zombie"]
    assert not wsimil.embed(cohort / "slides", out=tmp_path, **fast).failed
    assert contents(tmp_path) == contents(study.path / "store")


def test_a_script_needs_no_main_guard_and_gets_no_chatter(slides, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import logging, wsimil\n"
        "logging.basicConfig()\n"
        "print(wsimil.tile('slides', out='store').table.shape[0])\n"
    )
    ran = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("3\n", "")
