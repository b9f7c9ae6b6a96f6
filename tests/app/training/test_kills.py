"""Real processes, killed, signalled, starved of disk and started twice."""

import json
import resource
import signal
import socket
import time

import pytest
import runs
from runs import TINY, curves, difference, last_logged_step, result_of, saved, start, train, wait_for
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import tapewright
from tapewright import UsageError
from tapewright.engine.loop.checkpoints import CheckpointFolder

BUSY = TINY | {"train_for": 60, "augment": "crop", "log_every": 2, "save_every": 3, "eval_every": 10}
BUSY |= {"learning_rate": 0.02, "optimizer": "nesterov", "ema_decay": 0.8, "batch_size": 32, "part_size": 8}
TWO_REPLICAS = BUSY | {"devices": "cpu:2"}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    train(folder, **TWO_REPLICAS)
    return folder


def tensorboard_losses(folder, split):
    files = sorted((folder / "tensorboard" / split).iterdir())
    events = [event for file in files for event in LegacyEventFileLoader(str(file)).Load()]
    return [(event.step, v.simple_value) for event in events for v in event.summary.value if v.tag == "loss"]


def assert_same_run(folder, other):
    assert (difference(folder, other), difference(folder, other, "best")) == (0, 0)
    assert curves(folder) == curves(other)
    for split in ("train", "val"):
        logged = [(row["step"], pytest.approx(row["loss"])) for row in curves(other) if row["split"] == split]
        assert tensorboard_losses(folder, split) == logged


# From outside, a kill rarely meets a save of a few milliseconds. So in its second save to a folder, this process has
# the kernel kill it when a file outgrows a limit, or kills itself when the files are written but not yet listed.
DIES_IN_A_SAVE = """
import os, resource, signal
from tapewright import cli, runtime
runtime.start_tensorflow()
from tapewright.engine.loop.checkpoints import CheckpointFolder
save, saves = CheckpointFolder.save, []
def last_save(folder, *arguments):
    saves.append(folder.path.name)
    if saves.count("latest") == 2 and os.environ["DIES_IN"] == "latest":
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    if saves.count("best") == 2 and os.environ["DIES_IN"] == "best":
        folder._sync = lambda files: files and os.kill(os.getpid(), signal.SIGKILL)
    save(folder, *arguments)
CheckpointFolder.save = last_save
cli.main()"""


def test_a_run_that_is_killed_again_and_again_ends_bit_for_bit_the_same(unbroken, tmp_path):
    settings = TWO_REPLICAS | {"model_dir": tmp_path}
    best, latest = (CheckpointFolder(tmp_path / "checkpoints" / kind) for kind in ("best", "latest"))

    def die_in(kind):
        process = start("train", {"env": {"DIES_IN": kind}}, ("-c", DIES_IN_A_SAVE), **settings)
        process.communicate(timeout=600)
        return -process.returncode

    assert (die_in("best"), best.steps(), best.listed_steps()) == (signal.SIGKILL, [10, 20], [10])
    assert (die_in("latest"), latest.steps()[-1]) == (signal.SIGXFSZ, 21)
    assert [file.stat().st_size for file in latest.path.glob("ckpt-24_temp/*.data*")] == [2000]

    process = start("train", **settings)
    try:
        wait_for(lambda: last_logged_step(tmp_path) >= 26, process)
        process.send_signal(signal.SIGSTOP)  # Or it might finish first.
        with pytest.raises(UsageError, match="Another process is training"):
            train(tmp_path, **TWO_REPLICAS)
    finally:
        process.send_signal(signal.SIGTERM)
        process.send_signal(signal.SIGCONT)
    result = result_of(process, 128 + signal.SIGTERM)
    assert (result["status"], result["step"]) == ("paused", saved(tmp_path).step)

    assert tapewright.train(model_dir=tmp_path, trust_code=True).resumed_from == result["step"]
    assert_same_run(tmp_path, unbroken)
    assert len(list(latest.path.iterdir())) == 1 + 2 * 3


@pytest.mark.slow
def test_a_second_sigint_exits_in_the_middle_of_a_step(tmp_path):
    (tmp_path / "stuck.py").write_text(
        "import pathlib, time, tensorflow as tf\n"
        "from tapewright.tasks import Classification\n"
        "def hang():\n"
        "    pathlib.Path(__file__).with_name('in_step').touch()\n"
        "    time.sleep(3600)\n"
        "class Stuck(Classification):\n"
        "    def penalty(self, weights):\n"
        "        return tf.reshape(tf.numpy_function(hang, [], tf.float32), [])\n"
    )
    process = start("train", model_dir=tmp_path / "run", task=f"{tmp_path}/stuck.py:Stuck", **TINY)
    wait_for((tmp_path / "in_step").exists, process)
    process.send_signal(signal.SIGINT)
    time.sleep(0.5)
    assert process.poll() is None
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=120)
    assert process.returncode == 130


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path):
    settings = TINY | {"image_size": 32, "val_fraction": 0}
    train(tmp_path, **settings, stop_after=2)
    before = sorted((tmp_path / "checkpoints" / "latest").iterdir())
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))}
    done = runs.cli("train", process=limit, model_dir=tmp_path, **settings)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "Could not write the checkpoint of step 6" in done.stderr.splitlines()[-1]
    assert sorted((tmp_path / "checkpoints" / "latest").iterdir()) == before
    assert train(tmp_path, **settings).resumed_from == 2


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in sockets]
    for listener in sockets:
        listener.close()
    return ports


# It stays alive, so that TensorFlow's own heartbeat notices nothing.
HANGING_WORKER = """
import time
from tapewright import cli, runtime
runtime.start_tensorflow()
from tapewright.training.observers import Worker
Worker.on_steps = lambda self, step, *_: time.sleep(600 * (step >= 44))
cli.main()"""


@pytest.fixture
def workers():
    started = []

    def start_two(folder, hanging=False, **more):
        cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}
        for index in (0, 1):
            place = {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})}
            program = ("-c", HANGING_WORKER) if hanging and index else ("-m", "tapewright")
            settings = {"model_dir": folder, "cluster": "tf_config", **BUSY, **more}
            started.append(start("train", {"env": place}, program, **settings))
        return started[-2:]

    yield start_two
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("hang", [False, pytest.param(True, marks=pytest.mark.slow)])  # tests/gpu has a quicker hang.
def test_two_workers_match_two_replicas_and_survive_a_signal_a_death_and_a_hang(workers, unbroken, tmp_path, hang):
    broken = tmp_path / "broken"
    chief, other = workers(broken)
    wait_for(lambda: last_logged_step(broken) >= 8, chief)
    other.send_signal(signal.SIGUSR1)
    steps = {result_of(process, 128 + signal.SIGUSR1)["step"] for process in (chief, other)}
    assert steps == {saved(broken).step}

    chief, other = workers(broken)
    wait_for(lambda: last_logged_step(broken) >= 30, chief)
    other.kill()
    said = chief.communicate(timeout=300)[1]
    assert chief.returncode == 1 and "Another worker has stopped" in said and "Traceback" not in said

    if hang:
        chief, other = workers(broken, hanging=True, collective_timeout="20s")
        said = chief.communicate(timeout=300)[1]
        assert chief.returncode == 1 and "raise --collective_timeout" in said and "Traceback" not in said, said
        other.kill()

    chief, other = map(result_of, workers(broken))
    assert chief == other and chief["resumed_from"] >= (39 if hang else 27)
    assert_same_run(broken, unbroken)


@pytest.mark.parametrize(
    ("name", "value", "cluster"),
    [("SLURM_STEP_NUM_TASKS", "2", "slurm"), ("TF_CONFIG", '{"cluster": {"worker": ["a:1", "b:1"]}}', "tf_config")],
)
def test_one_of_several_tasks_does_not_train_alone(name, value, cluster, tmp_path, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=f"--cluster={cluster}"):
        train(tmp_path / "run")
