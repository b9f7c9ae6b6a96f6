"""The time that a device waits for input, and the limit on the time that replicas wait for each other."""

import signal
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import tensorflow as tf
import toy

from tapewright.engine import CollectiveTimeoutError, Keeper, Loop, Plan, Schedule, Split, TrainStep, from_batches
from tapewright.engine.devices.hardware import with_time_to_compile, within
from tapewright.engine.loop.checkpoints import CheckpointFolder
from tapewright.engine.step import step, timing


def idle_seconds(timer, monkeypatch, steps, blocked, last_arrival, end):
    """A loop that began at time 0, as the host's clock saw it."""
    monkeypatch.setattr(timing, "time", SimpleNamespace(time=iter([0.0, end]).__next__))
    timer.start()
    timer._blocked.assign(blocked)
    timer._last_arrival.assign(last_arrival)
    return timer.stop(steps)


def test_a_host_that_waits_while_the_device_works_is_not_input_wait(monkeypatch):
    """The device needs 10 s a step and the host 1 s. Batches come every 6 s, and then every 25 s."""
    timer = timing.InputTimer()
    assert idle_seconds(timer, monkeypatch, steps=1, blocked=0, last_arrival=0, end=10) == 0
    assert idle_seconds(timer, monkeypatch, steps=11, blocked=50, last_arrival=60, end=110) == 0
    assert idle_seconds(timer, monkeypatch, steps=11, blocked=240, last_arrival=250, end=260) == 150
    assert idle_seconds(timer, monkeypatch, steps=11, blocked=0, last_arrival=140, end=154) == 0  # Only slower.


def test_a_starved_step_reports_its_wait():
    def slowly(x, y):
        return tf.ensure_shape(tf.numpy_function(lambda x: time.sleep(0.05) or x, [x], x.dtype), x.shape), y

    feed = from_batches(lambda _: tf.data.Dataset.from_tensor_slices(toy.batches(2)).repeat().map(slowly))
    train = TrainStep(toy.make_replicas(), toy.CrossEntropy(), feed, Split(toy.BATCH), Schedule())
    train.run(10)
    assert train.run(20)[1] > 0.25


def test_work_within_its_limit_gives_its_result_or_its_error():
    assert within(60, lambda: 7, "work") == 7
    with pytest.raises(ZeroDivisionError):
        within(60, lambda: 1 / 0, "work")
    assert (with_time_to_compile(6), with_time_to_compile(3600)) == (60, 5400)


def test_a_replica_that_hangs_ends_the_step(monkeypatch):
    moving = threading.Event()

    class Hangs(toy.CrossEntropy):
        def penalty(self, weights):
            return 0 * tf.cast(tf.reshape(tf.numpy_function(lambda: moving.wait(20), [], tf.bool), []), tf.float32)

    moving.set()
    replicas = toy.make_replicas(devices=2)
    train = toy.make_step(replicas, toy.batches(2), objective=Hangs())
    train.run(1)
    monkeypatch.setattr(step, "LONGEST_LOOP_SECONDS", 0)
    train.hardware = replace(train.hardware, timeout=0.2)
    moving.clear()
    try:
        with pytest.raises(CollectiveTimeoutError, match=r"a training step did not end within 0\.2 s"):
            train.run(1)
    finally:
        moving.set()


def test_a_stream_that_fails_costs_none_of_the_steps_before_it(tmp_path):
    x, y = toy.batches(12)
    x[9, -1, 0] = float("nan")  # In the last part, for the second replica.
    checked = tf.data.Dataset.from_tensor_slices((x.reshape(-1, 8, toy.FEATURES), y.reshape(-1, 8))).repeat()
    parts = checked.map(lambda x, y: (tf.debugging.check_numerics(x, "bad input"), y))
    replicas, unbroken = toy.make_replicas(devices=2), toy.make_replicas(devices=2)
    train = TrainStep(
        replicas, toy.CrossEntropy(), lambda _: parts, Split(toy.BATCH, 2, 2), Schedule(learning_rate=0.1)
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="bad input"):
        Loop(train, Plan(train_steps=12), keeper=Keeper(tmp_path, replicas)).run()
    totals, _ = toy.make_step(unbroken, (x, y), 2).run(9)
    saved = CheckpointFolder(tmp_path / "latest").read(9)
    assert toy.distance(saved.groups["model"], toy.values(unbroken.first.model)) == 0
    assert saved.note["progress"]["totals"] == totals


def test_ctrl_c_lets_the_work_that_replicas_share_end_first(request):
    done = []
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def work():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.05)
        done.append(True)

    with pytest.raises(KeyboardInterrupt):
        within(60, work, "a step")
    assert done
