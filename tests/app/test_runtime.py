"""Op determinism, and the cache of compiled programs."""

import contextlib
import os
import shutil
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import pytest
import runs
import tensorflow as tf
import toy

from tapewright import nvidia
from tapewright.data.formats.discovery import read_source
from tapewright.data.pipeline import order
from tapewright.data.pipeline.stream import Stream
from tapewright.data.transforms import Transform
from tapewright.engine import open_hardware
from tapewright.engine.devices.determinism import is_deterministic, set_determinism
from tapewright.engine.feed.prefetch import distribute
from tapewright.errors import TapewrightError, explained
from tapewright.runtime import programs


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


def test_the_compile_cache_follows_the_cards_xlas_flags_and_nvidias_versions(monkeypatch):
    folders = [programs.compile_cache()]
    for name in ("XLA_FLAGS", "TF_XLA_FLAGS"):
        monkeypatch.setenv(name, "--another")
        folders.append(programs.compile_cache())
    for name in ("driver_version", "cuda_version", "cudnn_version", "kinds_of_card"):
        monkeypatch.setattr(nvidia, name, lambda: ["another"])
        folders.append(programs.compile_cache())
    assert len(set(folders)) == 7


def saved_in(folder, **compiled):
    """Saves these programs as a process does that has compiled them."""
    memory = f"ram://{uuid.uuid4()}"
    for name, program in compiled.items():
        with tf.io.gfile.GFile(f"{memory}/{name}.pb", "wb") as file:
            file.write(program)
    programs.ProgramCache(folder, memory).save()
    return folder


def loaded_from(folder):
    memory = f"ram://{uuid.uuid4()}"
    programs.ProgramCache(folder, memory).load()
    return {Path(file).stem: tf.io.gfile.GFile(file, "rb").read() for file in tf.io.gfile.glob(f"{memory}/*")}


DAMAGE = {
    "empty": lambda file: file.write_bytes(b""),
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:-1]),
    "zeros": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "one bit": lambda file: file.write_bytes(file.read_bytes().replace(b"first", b"girst")),
    "another program": lambda file: shutil.copy(file.with_name("b.pb"), file),
    "another card's": lambda file: shutil.copy(saved_in(file.parent / "other", a=b"the first") / "a.pb", file),
    "a dead link": lambda file: (file.unlink(), file.symlink_to("nowhere")),
    "a pipe": lambda file: (file.unlink(), os.mkfifo(file)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_program_is_left_out_until_it_is_compiled_again(damage, tmp_path):
    DAMAGE[damage](saved_in(tmp_path, a=b"the first", b=b"the second") / "a.pb")
    assert loaded_from(tmp_path) == {"b": b"the second"}
    assert loaded_from(saved_in(tmp_path, a=b"the first")) == {"a": b"the first", "b": b"the second"}


def test_what_the_disk_refuses_is_left_out(tmp_path):
    (tmp_path / "file").touch()
    assert loaded_from(saved_in(tmp_path / "file" / "xla", a=b"1")) == {}
    (tmp_path / "a.pb").mkdir()
    assert loaded_from(saved_in(tmp_path, a=b"1", b=b"2")) == {"b": b"2"}


def test_the_oldest_programs_make_room(monkeypatch, tmp_path):
    monkeypatch.setattr(programs, "MOST_BYTES", 250)
    saved_in(tmp_path, **dict.fromkeys("abc", bytes(100)))
    os.utime(tmp_path / "b.pb", (0, 0))
    assert loaded_from(tmp_path).keys() == {file.stem for file in tmp_path.iterdir()} == {"a", "c"}


COMPILING = """
import os, sys, time
from tapewright.runtime import programs, start_tensorflow
programs.SAVE_SECONDS = float(sys.argv[1])
start_tensorflow()
import tensorflow as tf
print(int(tf.function(lambda x: 6 * x, jit_compile=True, autograph=False)(tf.constant(7))), flush=True)
assert "TF_XLA_FLAGS" not in os.environ  # A child process would inherit it.
if sys.argv[2:]:
    while not any(programs.compile_cache().glob("*.pb")):
        time.sleep(0.01)
    os._exit(0)
"""


@pytest.mark.slow
def test_a_killed_process_leaves_its_programs_and_the_next_one_repairs_an_empty_one(monkeypatch, tmp_path):
    def compiled(*arguments):
        return subprocess.check_output([sys.executable, "-c", COMPILING, *arguments], timeout=120)

    monkeypatch.setenv("TAPEWRIGHT_CACHE", str(tmp_path / "with a space"))
    assert compiled("0.01", "killed") == b"42\n"
    [file] = tmp_path.rglob("*.pb")
    file.write_bytes(b"")
    assert compiled("1000") == b"42\n"
    assert list(loaded_from(file.parent)) == [file.stem]


AFTER_OTHER_WORK = """
import sys
from tapewright.runtime import start_tensorflow
start_tensorflow()
import tensorflow as tf

def branches(x):
    return tf.cond(x > 1, lambda: x * x, lambda: -x)

def gradient(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.function(lambda x: branches(x), autograph=False)(x)
        [y] = tf.while_loop(lambda y: y < 99, lambda y: [2 * y], [y], maximum_iterations=9)
    return tape.gradient(y, x)

for _ in range(int(sys.argv[1])):
    tf.function(branches, autograph=False)(tf.Variable(1.0))
print(float(tf.function(gradient, jit_compile=True, autograph=False)(tf.constant(3.0))))
"""


@pytest.mark.slow
def test_a_program_is_found_again_whatever_the_process_did_before(monkeypatch, tmp_path):
    monkeypatch.setenv("TAPEWRIGHT_CACHE", str(tmp_path))
    for other_work in "02":
        assert subprocess.check_output([sys.executable, "-c", AFTER_OTHER_WORK, other_work], timeout=120) == b"96.0\n"
    assert len(list(tmp_path.rglob("*.pb"))) == 1


def test_a_failure_of_a_cache_that_the_user_set_up_is_explained(monkeypatch):
    monkeypatch.setenv("TF_XLA_FLAGS", "--tf_xla_persistent_cache_directory=own")
    assert "TF_XLA_FLAGS" in programs.why_not_cached()
    with pytest.raises(TapewrightError, match="out of that variable"), explained():
        raise tf.errors.InvalidArgumentError(None, None, "Serialized cache key does not match.")
