"""Kill `wsimil run` at random moments, resume it, and compare with a run that was left alone.

    python -m benchmarks.kills --kills 50

A study is killed again and again until it finishes. Each kill waits for a random number of new
files, so that it falls within the work and not within Python's start-up.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tests.making import command, save_tiny_encoder, write_cohort

STAGES = {
    "predict": "model/model.json",
    "train": "model/logs",
    "tile or embed": "",
}


def files(folder):
    """Return the study's files, but for its logs, locks and work log."""
    found = [Path(top) / name for top, _, names in os.walk(folder) for name in names]
    return {f for f in found if not {"logs", ".work"} & set(f.parts) and f.suffix != ".lock"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng, kills, studies = random.Random(args.seed), Counter(), 0
    with tempfile.TemporaryDirectory() as folder:
        cohort, out = write_cohort(Path(folder), 12), Path(folder) / "study"
        flags = ["--encoder", save_tiny_encoder(cohort / "encoder"), "--tile-px", 128, "--folds", 3]
        flags += ["--inner-folds", 2, "--epochs", 3, "--labels", cohort / "labels.csv"]
        run = command("run", cohort / "slides", "--out", out, *flags)
        subprocess.run(run, check=True, stderr=subprocess.DEVNULL)
        clean = {file: file.read_bytes() for file in files(out)}
        while kills.total() < args.kills:
            shutil.rmtree(out)
            while True:
                goal = len(files(out)) + rng.randint(1, 20)
                with subprocess.Popen(run, stderr=subprocess.DEVNULL, start_new_session=True) as p:
                    while p.poll() is None and (
                        len(files(out)) < goal or kills.total() >= args.kills
                    ):
                        time.sleep(0.02)
                    time.sleep(rng.uniform(0, 0.05))
                    with suppress(ProcessLookupError):
                        os.killpg(p.pid, signal.SIGKILL)
                if p.returncode != -signal.SIGKILL:
                    break
                kills[next(stage for stage, sign in STAGES.items() if (out / sign).exists())] += 1
            resumed, studies = {file: file.read_bytes() for file in files(out)}, studies + 1
            differ = {file for file, _ in clean.items() ^ resumed.items()}
            assert p.returncode == 0 and not differ, sorted(differ)
    print(f"{studies} studies equal the clean one in all {len(clean)} files. Kills: {dict(kills)}")


if __name__ == "__main__":
    main()
