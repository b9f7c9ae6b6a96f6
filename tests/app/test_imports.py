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


def test_a_package_waits_together_with_its_modules(importer, tmp_path, monkeypatch):
    (tmp_path / "late").mkdir()
    (tmp_path / "late" / "__init__.py").write_text("")
    (tmp_path / "late" / "inner.py").write_text("VALUE = 3")
    (tmp_path / "importer.py").write_text("import late.inner as first\nfrom late import inner as second")
    monkeypatch.setattr(imports, "DEFERRED", ("late", "late.inner"))
    imports.claim_process()
    with imports.quick_imports():
        module = importer()
    assert not {"late", "late.inner"} & sys.modules.keys()
    assert module.first.VALUE == module.second.VALUE == sys.modules.pop("late.inner").VALUE == 3


def test_the_process_of_a_user_is_left_as_it_was(importer):
    frozen = gc.get_freeze_count()
    with imports.quick_imports():
        module = importer()
    assert (module.late, module.spare) == (sys.modules["late"], sys.modules["spare"])
    assert gc.isenabled() and gc.get_freeze_count() == frozen
