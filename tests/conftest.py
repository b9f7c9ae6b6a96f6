import functools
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


@pytest.fixture(scope="session", autouse=True)
def images_are_generated_once():
    """Drawing them is a fifth of a tiny run."""
    from tapewright.data import synthetic

    with pytest.MonkeyPatch.context() as patch:
        for name in ("shapes", "boxed_shapes", "landscapes", "tagged_shapes", "measured_discs"):
            patch.setattr(synthetic, name, functools.lru_cache(8)(getattr(synthetic, name)))
        yield


@pytest.fixture(scope="session", autouse=True)
def streams_are_not_tuned():
    """The tuner's thread can hold up the deletion of an old iterator for a minute, in whichever test runs then."""
    import tensorflow as tf

    from tapewright.engine.feed import prefetch

    deal, options = prefetch._deal, tf.data.Options()
    options.autotune.enabled = False
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prefetch, "_deal", lambda parts, *more: deal(parts.with_options(options), *more))
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A test of replicas would pass on one device, so a step that leaves any idle fails unless its test says so."""
    from tapewright.engine.step import step

    def no_idle(*arguments):
        assert not (idle := idle_under(*arguments)), idle.cause

    with pytest.MonkeyPatch.context() as patch:
        idle_under = step.idle_under
        if not item.get_closest_marker("idle_devices"):
            patch.setattr(step, "idle_under", no_idle)
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests that use a module's shared fixtures go to one worker, or each worker would build them."""
    for item in items:
        fixtures = item._fixtureinfo.name2fixturedefs.values()
        if any(found[-1].scope == "module" for found in fixtures) and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


def pytest_sessionstart():
    """Logical CPUs can only be made before TensorFlow's first use, which may be in collecting a test."""
    from tapewright.engine import open_hardware

    open_hardware("cpu")
