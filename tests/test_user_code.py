import sys

import pytest

from wsimil import InputError
from wsimil.base.user_code import import_reference, is_reference, require_trust


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def test_a_module_in_the_current_folder_is_found(folder):
    (folder / "lab_found.py").write_text("def build():\n    return 7\n")
    assert import_reference("lab_found:build")() == 7
    with pytest.raises(InputError, match="Did you mean 'build'"):
        import_reference("lab_found:biuld")


def test_a_module_that_fails_is_named_with_its_error(folder):
    (folder / "lab_broken.py").write_text("1 / 0\n")
    with pytest.raises(InputError, match=r"lab_broken:build cannot be imported \(ZeroDivision"):
        import_reference("lab_broken:build")


def test_names_of_models_and_paths_are_not_references():
    assert is_reference("lab.nets:Net")
    assert not any(map(is_reference, ["resnet18.a1", "hf-hub:uni", "hf_hub:a/b", "C:\\net"]))


def test_code_that_a_file_names_needs_the_flag():
    require_trust("lab:Net", needed_by="The model", trusted=True)
    with pytest.raises(InputError, match=r"The model needs to run lab:Net.*--trust-code"):
        require_trust("lab:Net", needed_by="The model", trusted=False)
