"""The public functions' keywords are typed, and are those of the settings."""

import pydoc
import subprocess
import sys
from pathlib import Path

import pytest

import wsimil
from scripts import write_keywords

SCRIPT = """
import wsimil
wsimil.train("store", labels="l.csv", out="model", label_column="y", epochs=10, widths=[8, 4])
wsimil.run(["a.svs"], labels="l.csv", out="study", regions="drawn", encoder="uni", mpp=1)
wsimil.train("store", labels="l.csv", out="model", label_colum="y")
wsimil.train("store", labels="l.csv", out="model", epochs="ten")
wsimil.tile("slides", out="store", epochs=10)
wsimil.trian("store")
"""


def test_the_file_of_keywords_follows_the_settings():
    current = write_keywords.FILE.read_text(encoding="utf-8") == write_keywords.source()
    assert current, "run scripts/write_keywords.py"


def test_help_lists_the_keywords():
    text = pydoc.render_doc(wsimil.train)
    assert "label_column: Column of labels" in text
    assert "epochs=40" in text


def test_mypy_finds_a_misspelt_keyword_and_a_wrong_type(tmp_path):
    pytest.importorskip("mypy", reason="needs mypy")
    (tmp_path / "script.py").write_text(SCRIPT)
    # Following only these imports keeps it to seconds.
    followed = "[mypy-wsimil,wsimil.stages.*,wsimil.settings.*,os,typing,collections.*]"
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nfollow_imports=skip\n{followed}\nfollow_imports=silent"
    )
    arguments = [
        "--config-file",
        tmp_path / "mypy.ini",
        "--cache-dir",
        tmp_path,
        tmp_path / "script.py",
    ]
    root = Path(__file__).parents[1]
    ran = subprocess.run(
        [sys.executable, "-m", "mypy", *arguments], cwd=root, capture_output=True, text=True
    )
    errors = [line for line in ran.stdout.splitlines() if ": error:" in line]
    assert [line.split(":")[1] for line in errors] == ["5", "6", "7", "8"], ran.stdout
