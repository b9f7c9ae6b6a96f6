import pytest
from workplace import enter_copy


@pytest.fixture
def home(tmp_path_factory, tmp_path, monkeypatch):
    return enter_copy(tmp_path_factory.getbasetemp(), tmp_path / "home", monkeypatch)
