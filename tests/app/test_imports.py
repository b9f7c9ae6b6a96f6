"""The shortened import of TensorFlow."""

import gc
import importlib
import sys

import pytest

from tapewright.runtime import imports


@pytest.fixture
def importer(tmp_path, monkeypatch):
    """A module that imports two optional ones, as Keras does."""
    files = {"late": "VALUE = 1", "spare": "VALUE = 2"}
    files["importer"] = "import late\ntry:\n    import spare\nexcept ImportError:\n    spare = None"
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(imports, "DEFERRED", ("late",))
    monkeypatch.setattr(imports, "HIDDEN", ("spare",))
    monkeypatch.setattr(imports, "_is_ours", False)
    yield lambda: importlib.import_module("importer")
    gc.unfreeze()
    for name in files:
        sys.modules.pop(name, None)


def test_a_command_imports_optional_libraries_only_when_they_are_used(importer):
    imports.claim_process()
    with imports.quick_imports():
        module = importer()
    assert not {"late", "spare"} & sys.modules.keys() and gc.isenabled()
    assert (module.late.VALUE, importlib.import_module("spare").VALUE) == (1, 2)


def test_the_process_of_a_user_is_left_as_it_was(importer):
    frozen = gc.get_freeze_count()
    with imports.quick_imports():
        module = importer()
    assert (module.late, module.spare) == (sys.modules["late"], sys.modules["spare"])
    assert gc.isenabled() and gc.get_freeze_count() == frozen
