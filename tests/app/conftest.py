import pytest
from workplace import enter_copy

from tapewright.assembly.datasets import sides
from tapewright.commands import train
from tapewright.data.look.traits import traits_of


@pytest.fixture
def home(tmp_path_factory, tmp_path, monkeypatch):
    return enter_copy(tmp_path_factory.getbasetemp(), tmp_path / "home", monkeypatch)


@pytest.fixture
def no_report(monkeypatch):
    """`train` writes no report, which is a fifth of a tiny run."""
    monkeypatch.setattr(train, "_write_report", lambda *_: None)


@pytest.fixture
def no_near_copies(monkeypatch):
    """A split knows copies only by their bytes. Tracing the decoder that finds near ones takes most of a start."""
    monkeypatch.setattr(sides, "traits_of", lambda *sources, decode: traits_of(*sources, decode=False))
