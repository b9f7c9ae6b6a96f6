import importlib.util
import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")  # The models are tiny, and the tests run side by side.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
if importlib.util.find_spec("tf_keras"):
    os.environ["TF_USE_LEGACY_KERAS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TAPEWRIGHT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


def pytest_sessionstart():
    """Logical CPUs can only be made before TensorFlow's first use, which may be in collecting a test."""
    from tapewright.engine import open_hardware

    open_hardware("cpu")
