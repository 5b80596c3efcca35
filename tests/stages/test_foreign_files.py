"""No command changes or loses a file that it did not write, wherever in its output that lies.

Each command runs twice, the second time with settings that make it replace and remove its files.
Foreign files are planted under the names that it uses, over its own files, and in every folder.
Whenever it names some as being in the way, those are moved away, and it runs again.
"""

import io
import os
import random
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

import wsimil
from tests.making import QUICK, write_bags, write_table
from wsimil import InputError, WsimilError
from wsimil.viewer.review import Review

Image.new("RGB", (8, 8)).save(_picture := io.BytesIO(), "jpeg")
JPEG = _picture.getvalue()
SEED = int(os.environ.get("WSIMIL_TEST_SEED", "0"))
TINY = QUICK | {"folds": 2, "epochs": 1, "model": "attnet", "start": "random"}
NAMES = ("notes.txt", "mine.csv", "mine.json", "mine.svg", "mine.geojson", "mine.safetensors")
NAMES += ("mine.jpg", "mine.html", "mine.h5", "mine/weights.pt", "0123456789abcdef/mine.txt")
SLIDE_NAMES = ("{}.xml", "{}_likelihood_map.tif", "earlier/overlay.png", "earlier/mine.png")


class Commands:
    """Each method runs one command into `out`; with `again`, in a way that supersedes the first."""

    def __init__(self, study, cohort, fast, folder):
        self.study, self.cohort, self.fast, self.folder = study.path, cohort, fast, folder
        self.client = {"client": fast["client"]}
        self.slides = [cohort / "slides/s00.tif", cohort / "slides/s01.tif"]
        for seed, name in enumerate(("npy", "new-npy")):
            write_bags(folder / name, {f"{name[:3]}{n}": n % 2 for n in range(24)}, seed)
        shutil.copytree(folder / "npy", folder / "rescanned")
        shutil.copy(folder / "new-npy/new0.npy", folder / "rescanned/npy0.npy")
        rows = [(f"{name}{n}", n % 2, n // 2 % 2) for name in ("npy", "new") for n in range(24)]
        self.labels = {"labels": write_table(folder / "labels.csv", "slide,label,marker", rows)}
        for name in ("npy", "new-npy"):
            wsimil.import_features(folder / name, out=folder / f"{name}-store")
        self.train_several(folder / "models", False)
        self.predict_several(folder / "results", False)
        self.predict(folder / "two", False)

    def check(self, out, again):
        return wsimil.check(self.slides, contact_sheet=out, tile_px=64 << again, **self.client)

    def embed(self, out, again):
        settings = {"min_tissue": 0.9, "replace": True} if again else {}
        return wsimil.embed(self.slides, out=out, **self.fast, **settings)

    def import_features(self, out, again):
        source = self.folder / ("rescanned" if again else "npy")
        return wsimil.import_features(source, out=out, replace=again)

    def export(self, out, again):
        return wsimil.export(self.study / "store", format="clam", out=out)

    def train(self, out, again, columns=("label",)):
        settings = TINY | self.labels | {"label_column": columns, "seed": int(again)}
        settings["model"] = "linear"  # the quickest
        return wsimil.train(
            self.folder / "npy-store", out=out, replace=again, **settings, **self.client
        )

    def train_several(self, out, again):
        return self.train(out, again, ("label", "marker"))

    def predict(self, out, again):
        settings = (
            {"min_tissue": 0.9} if again else {"labels": self.cohort / "labels.csv", "asap": True}
        )
        return wsimil.predict(self.study / "model", self.slides, out=out, **settings, **self.client)

    def predict_several(self, out, again):
        source = self.folder / ("npy-store" if again else "new-npy-store")
        settings = (
            self.labels | self.client | {"only": "npy0"} if again else self.labels | self.client
        )
        return wsimil.predict(self.folder / "models", source, out=out, **settings)

    def run(self, out, again):
        settings = TINY | {"labels": self.cohort / "labels.csv", "replace": True}
        return wsimil.run(self.cohort / "slides", out=out, **self.fast, **settings)

    def demo(self, out, again):
        return wsimil.demo(out, **self.fast, **TINY)

    def compare(self, out, again):
        runs = [self.study / "model", self.study / "results"]
        return wsimil.compare(runs[::-1] if again else runs, out=out)

    def share(self, out, again):
        return wsimil.share(self.study / "model", out=out)

    def calibrate(self, out, again):
        return wsimil.calibrate(self.folder / "results/label", out=out)

    def heatmap(self, out, again):
        return wsimil.heatmap(out, asap=not again, opacity=0.3, **self.client)

    def evaluate(self, out, again):
        return wsimil.evaluate(out, faithfulness=True, **self.client)

    def pack(self, out, again):
        return wsimil.pack(out, out=out / "pack.html", only="s01", codes=True, mb_per_slide=0.3)

    def verdicts(self, out, again):
        review = Review(out, {})
        review.mark(1, next(iter(review.regions(1))), "artefact" if again else "right", "")
        return wsimil.verdicts(out)


ON_RESULTS = ("heatmap", "evaluate", "pack", "verdicts")
NEW_FOLDER = ("share", "calibrate")
TWICE = ("check", "embed", "import_features", "export", "train", "train_several", "predict")
TWICE += ("predict_several", "compare", *ON_RESULTS)


@pytest.fixture(scope="module")
def commands(study, cohort, fast, tmp_path_factory):
    return Commands(study, cohort, fast, tmp_path_factory.mktemp("foreign"))


class Planted:
    """Files of a user: plain ones, and links to files that lie elsewhere."""

    def __init__(self, elsewhere, seed, log):
        self.random, self.elsewhere, self.files = random.Random(f"{SEED} {seed}"), elsewhere, {}
        self.log = log
        elsewhere.mkdir()

    def plant(self, path):
        content = f"the user's {self.random.random()}\n".encode()
        if path.suffix == ".jpg":
            content = JPEG + content
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if is_link := self.random.random() < 0.25:
            path.symlink_to(self.elsewhere / str(self.random.random()))
        path.write_bytes(content)
        self.files[path] = content, is_link

    def everywhere(self, out):
        folders = [path for path in (out, *sorted(out.rglob("*"))) if path.is_dir()]
        for folder in folders:
            names = list(NAMES)
            if (folder / "slide.json").exists():
                names += [name.format(folder.name) for name in SLIDE_NAMES]
            for path in (folder / name for name in names):
                if not os.path.lexists(path) and ".work" not in path.parts:
                    self.plant(path)

    def survive(self, command):
        """Run until nothing is in the way. Every complaint must name a planted file."""
        while True:
            try:
                complaint = " ".join(command().failed.values())
            except WsimilError as error:
                complaint = " ".join([str(error), *self.log])
            self.log.clear()
            self.check()
            if not complaint:
                return
            named = [path for path in self.files if str(path) in complaint]
            assert named, complaint
            for path in named:
                path.unlink()
                del self.files[path]

    def check(self):
        found = {p: (p.read_bytes(), p.is_symlink()) for p in self.files if p.exists()}
        assert [path for path, planted in self.files.items() if found.get(path) != planted] == []


@pytest.fixture
def planted(tmp_path, request, warned):
    return Planted(tmp_path / "elsewhere", request.node.name, warned)


def written(out):
    """The files that a command has written, but for its logs, scratch files and Zarr's."""
    files = (path.relative_to(out) for path in sorted(out.rglob("*")) if path.is_file())
    return [f for f in files if not re.search(r"(^|/)(\.|logs/)|\.zarr/", f.as_posix())]


def start(commands, name, out):
    if name in ON_RESULTS:
        shutil.copytree(commands.folder / "two", out)
    return out


@pytest.mark.parametrize("name", TWICE)
def test_foreign_files_survive(name, commands, planted, tmp_path):
    command, used = getattr(commands, name), start(commands, name, tmp_path / "used")
    assert not command(used, False).failed

    fresh = start(commands, name, tmp_path / "fresh")
    for file in written(used):
        is_one_models = name.endswith("several") and len(file.parts) > 1  # those are tested alone
        if not (is_one_models or (fresh / file).exists()):
            planted.plant(fresh / file)
    planted.survive(lambda: command(fresh, False))

    edited = [file for file in written(used) if file.suffix not in (".json", ".safetensors")]
    for file in planted.random.sample(edited, len(edited) // 2):
        if file.name != "tiles.csv" or name not in ON_RESULTS:  # these commands read it
            planted.plant(used / file)
    planted.everywhere(used)
    planted.survive(lambda: command(used, True))
    assert planted.files


def test_foreign_files_survive_a_study_that_is_trained_again(commands, planted, tmp_path):
    out = shutil.copytree(commands.study, tmp_path / "study")
    for name in ("model/predictions.csv", "results/report.html", "results/s01/regions.geojson"):
        planted.plant(out / name)
    planted.everywhere(out)
    planted.survive(lambda: commands.run(out, True))
    assert len(list(out.glob("model/members/*/*attnet.safetensors"))) == 4


@pytest.mark.parametrize("name", [*NEW_FOLDER, "demo"])
def test_a_command_for_new_folders_refuses_one_that_is_in_use(name, commands, planted, tmp_path):
    for file in ("model.json", "report.html", "labels.csv", "slides/demo-01.tif"):
        planted.plant(tmp_path / "out" / file)
    with pytest.raises(InputError, match=r"not empty|another study"):
        getattr(commands, name)(tmp_path / "out", False)
    planted.check()


@pytest.mark.parametrize("link", ["s01", "charts", "logs", "store/masks", "store/s01.zarr"])
def test_a_link_to_a_folder_leads_no_write_or_removal_outside(link, commands, tmp_path):
    out = shutil.copytree(commands.folder / "two", tmp_path / "out")
    shutil.copytree(commands.study / "results/charts", out / "charts", dirs_exist_ok=True)
    (out / link).symlink_to(outside := Path(shutil.move(out / link, tmp_path / "outside")))
    before = {file: file.read_bytes() for file in outside.rglob("*") if file.is_file()}
    try:
        complaint = " ".join(commands.predict(out, True).failed.values())
    except InputError as error:
        complaint = str(error)
    assert "link" in complaint or link == "charts"
    assert {file: file.read_bytes() for file in outside.rglob("*") if file.is_file()} == before
