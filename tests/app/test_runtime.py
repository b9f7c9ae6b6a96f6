"""Op determinism, and the cache of compiled programs."""

import contextlib
import threading

import pytest
import runs
import tensorflow as tf
import toy

from tapewright import nvidia, runtime
from tapewright.data.formats.discovery import read_source
from tapewright.data.pipeline import order
from tapewright.data.pipeline.stream import Stream
from tapewright.data.transforms import Transform
from tapewright.engine import open_hardware
from tapewright.engine.determinism import is_deterministic, set_determinism
from tapewright.engine.feed import distribute


@pytest.fixture
def deterministic():
    set_determinism(True)
    yield
    set_determinism(False)


def test_a_deterministic_run_trains_as_any_other_and_does_not_outlast_itself(tmp_path):
    runs.train(tmp_path / "asked", deterministic=True)
    assert is_deterministic()
    runs.train(tmp_path / "plain")
    assert not is_deterministic()
    assert runs.difference(tmp_path / "asked", tmp_path / "plain") < 1e-5


def test_files_are_still_read_in_parallel_under_determinism(deterministic, tmp_path):
    pair, met = threading.Barrier(2), []

    def meet():
        with contextlib.suppress(threading.BrokenBarrierError):
            met.append(pair.wait(0 if met else 5))
        return True

    class Meeting(Transform):
        def vary(self, pixels, notes, draws):
            return {"met": tf.reshape(tf.numpy_function(meet, [], tf.bool), []), "image": pixels}

    source = read_source(str(runs.class_folders(tmp_path)))
    stream = Stream(source, Meeting(), order.in_order(len(source)), threads=4)
    parts = stream.parts(tf.data.Dataset.counter().batch(4, drop_remainder=True))
    next(distribute(open_hardware("cpu"), parts, 1))
    assert met and is_deterministic()


def test_the_compile_cache_tells_deterministic_programs_apart(deterministic):
    step = toy.make_step(toy.make_replicas(), toy.batches(1), xla=True)
    assert "deterministic" in step.part.program.name.decode() and "deterministic" in step.updates[0].function.__name__


def test_the_compile_cache_follows_xlas_flags_and_nvidias_versions(monkeypatch):
    folders = [runtime.compile_cache()]
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_autotune_level=1")
    folders.append(runtime.compile_cache())
    for name in ("driver_version", "cudnn_version"):
        monkeypatch.setattr(nvidia, name, lambda: "another")
        folders.append(runtime.compile_cache())
    assert len(set(folders)) == 4


def test_a_damaged_compiled_program_is_named(tmp_path):
    home = {"env": {"TAPEWRIGHT_CACHE": str(tmp_path / "cache")}}
    settings = runs.TINY | {"xla": "on", "train_for": 1, "val_fraction": 0, "process": home}
    assert runs.cli("train", model_dir=tmp_path / "first", **settings).returncode == 0
    for file in (tmp_path / "cache").glob("xla/*/*"):
        file.write_bytes(file.read_bytes()[:100])
    said = runs.cli("train", model_dir=tmp_path / "second", **settings).stderr
    assert f"A compiled program in {tmp_path}/cache/xla/" in said.splitlines()[-1]
