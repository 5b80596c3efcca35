from pathlib import Path

import pytest

from wsimil import InputError
from wsimil import settings as groups
from wsimil.settings import Labelling, Settings, Tiling

ROOT = Path(__file__).parents[1]


def config(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text, encoding="utf-8")
    return tmp_path / "c.yaml"


def test_a_flag_beats_the_file_which_beats_the_default(tmp_path):
    path = config(tmp_path, "mpp: 1\nTile-Px: 128\nfolds: 3\n")
    assert Settings(groups.TILE, path, {"mpp": 2})[Tiling] == Tiling(mpp=2, tile_px=128)


def test_no_break_spaces_of_pasted_text_are_spaces(tmp_path):
    path = config(tmp_path, "sheet:\xa0one\nclasses:\n\xa0\xa0-\xa0a\n")
    assert Settings(groups.TRAIN, path, {})[Labelling] == Labelling(sheet="one", classes=["a"])


def test_names_in_a_file_stay_as_typed(tmp_path):
    path = config(tmp_path, "classes: [007, no, 1e5]")
    assert Settings(groups.TRAIN, path, {})[Labelling].classes == ("007", "no", "1e5")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("tile_pix: 1", "Did you mean 'tile_px'"),
        ("mpp: 1\nmpp: 2", "twice"),
        ("mpp: fine", "mpp should be a valid number"),
        ("mpp:1", "Note the space"),
        ("a: &x [1]\nb: *x", "alias"),
        ("mpp: !!python/object/apply:os.getcwd []", "mpp should be a valid number"),
        ("#" * 70_000, "over 65536 bytes"),
        ("mpp: " + "[" * 30_000 + "]" * 30_000, "nested over 8 levels"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, said):
    with pytest.raises(InputError, match=f"c.yaml.*{said}"):
        Settings(groups.TILE, config(tmp_path, text), {})


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_every_shipped_config_loads(path):
    assert Settings(groups.RUN, path, {}).of(*groups.RUN)


def test_every_setting_is_in_the_manual():
    page = (ROOT / "docs/settings.md").read_text()
    names = {
        name for each in groups.COMMANDS.values() for group in each for name in group.model_fields
    }
    assert not [name for name in names if f"`{name}`" not in page]
