"""What `Trainer` keeps from going wrong: its folder, its scores, its order of batches, and signals."""

import fcntl
import signal
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from toy import distance, slow

from tapewright.engine import DivergedError, Observer, SetupError, Trainer
from tapewright.engine.loop import signals
from tapewright.engine.loop.checkpoints import CheckpointFolder

X = np.linspace(1, 2, 8, dtype="float32")[:, None]


def rows(slope):
    return tf.data.Dataset.from_tensor_slices((X, np.float32(slope * X)))


def line(slope):
    return rows(slope).batch(8, drop_remainder=True)


def trainer(folder, rate=0.05, **more):
    """One weight, which begins at 0 and moves steadily towards the slope of the data."""
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    return Trainer(model, "mse", "sgd", model_dir=folder, learning_rate=rate, **more)


def loss_after(steps, slope):
    """On `line(slope)`, after training on `line(1)`."""
    square = float(np.mean(X**2))
    return pytest.approx((1 - (1 - 0.1 * square) ** steps - slope) ** 2 * square, rel=1e-3, abs=1e-7)


def kept(folder, kind="latest"):
    return CheckpointFolder(folder / kind).steps()


class Calling(Observer):
    def __init__(self, function):
        self.on_row = lambda row: function()


def test_a_new_trainer_takes_a_folder_over_and_the_old_one_may_no_longer_write(tmp_path):
    data, old = line(1), trainer(tmp_path)
    old.train(data, 2, data)
    left_open = old.steps(data, 9)
    next(left_open)
    assert trainer(tmp_path).train(data, 5, data).best.step == 5
    for write in (old.save, lambda: old.train(data, 9), lambda: list(left_open), lambda: old.write_to_model(best=True)):
        with pytest.raises(SetupError, match="Another trainer has saved"):
            write()
    assert (kept(tmp_path), kept(tmp_path, "best")) == ([2, 5], [5])


def test_a_folder_that_is_being_trained_in_is_refused(tmp_path):
    data, first, second = line(1), trainer(tmp_path), trainer(tmp_path)
    with pytest.raises(SetupError, match="already training"):
        first.train(data, 1, observers=[Calling(second.save)])
    assert kept(tmp_path) == [1]  # An observer's error costs no step.
    with (tmp_path / ".lock").open() as as_another_process:
        for _ in first.steps(data, 2):
            with pytest.raises(BlockingIOError):
                fcntl.flock(as_another_process, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(as_another_process, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(SetupError, match="Another process is training"):
            first.train(data, 3)
    assert first.step == 2


def test_scores_and_patience_follow_the_validation_data(tmp_path):
    data = line(1)
    assert trainer(tmp_path).train(data, 4, line(0), eval_every=1).best.step == 1
    resumed = trainer(tmp_path)
    outcome = resumed.train(data, 4, line(0.3))  # Nothing is left to train, and step 1 is the better here too.
    assert (outcome.val["loss"], outcome.best.step, outcome.best.value) == (loss_after(4, 0.3), 1, loss_after(1, 0.3))
    assert trainer(tmp_path).best == outcome.best
    outcome = resumed.train(data, 6, line(3), eval_every=1, patience=2)
    assert (outcome.status, outcome.best.step, outcome.best.value) == ("finished", 6, loss_after(6, 3))
    assert resumed.train(data, 7).val is None


@pytest.mark.parametrize("noise", [0, 0.05])
def test_the_same_data_in_another_order_or_augmented_keeps_the_best_and_patience(noise, tmp_path):
    def val():
        draws = tf.random.Generator.from_seed(seeds.pop())
        return rows(0).shuffle(8).batch(4).map(lambda x, y: (x + noise * draws.normal(tf.shape(x)), y))

    seeds = [1, 2]
    first = trainer(tmp_path).train(line(1), 3, val(), eval_every=1, patience=3)
    second = trainer(tmp_path, accum_steps=2).train(line(1), 9, val(), eval_every=1, patience=3)
    assert (second.status, second.step, second.best) == ("stopped_early", 4, first.best)


def test_in_an_own_loop_other_data_sets_do_not_choose_the_best(tmp_path):
    data, val, own = line(1), line(0.4), trainer(tmp_path)
    for step, _ in own.steps(data, 6):
        for evaluated in {1: [val], 2: [val, data], 3: [data], 4: [data, line(0.4)], 5: [val], 6: [data]}[step]:
            own.evaluate(evaluated)
        own.save()
    assert (own.best.step, own.best.value) == (2, loss_after(2, 0.4))


def test_evaluating_the_training_data_or_an_error_changes_no_batch(tmp_path):
    def shuffled():
        return rows(np.arange(8)[:, None]).shuffle(8, seed=0)

    expected = 0.0
    for x, y in shuffled().batch(4).repeat().take(9).as_numpy_iterator():
        expected -= 0.1 * np.mean((expected * x - y) * x)
    examples, own = shuffled(), trainer(tmp_path)
    data, val = examples.batch(4), examples.batch(8)
    for _ in own.steps(data, 3):
        own.evaluate(val)
    with pytest.raises(ZeroDivisionError):
        own.train(data, 5, observers=[Calling(lambda: 1 / 0)])
    own.train(data, 9)
    assert own.write_to_model().get_weights()[0].item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("spoilt", "step", "named"), [([5], 2, r"1 of 8 examples \(index 5\)"), (range(8), 4, "8 of 8")]
)
def test_validation_data_that_is_not_finite_is_named_and_costs_no_step(spoilt, step, named, tmp_path):
    slopes = np.ones_like(X)
    slopes[list(spoilt)] = np.nan
    with pytest.raises(SetupError, match=f"{named}.*cause is in the validation data"):
        trainer(tmp_path).train(line(1), 4, line(slopes), eval_every=2)
    assert kept(tmp_path) == [step]


def test_a_last_step_that_diverges_is_not_blamed_on_the_data(tmp_path):
    with pytest.raises(DivergedError, match="validation loss at step 1"):
        trainer(tmp_path, rate=1e25).train(line(1), 1, line(1))
    assert kept(tmp_path) == []


def test_a_resume_restores_what_a_normalization_layer_learned(tmp_path):
    def normalising(adapted_to):
        model = keras.Sequential([keras.Input([1]), keras.layers.Normalization(), keras.layers.Dense(1)])
        model.layers[0].adapt(adapted_to)
        return Trainer(model, "mse", model_dir=tmp_path)

    first = normalising(X)
    first.save()
    assert distance([first.write_to_model()(X)], [normalising(9 * X).write_to_model()(X)]) == 0


@pytest.fixture
def no_earlier_signals(monkeypatch):
    monkeypatch.setattr(signals, "_stops", [])


@pytest.mark.usefixtures("no_earlier_signals")
@pytest.mark.parametrize("number", [signal.SIGTERM, slow(signal.SIGUSR1), signal.SIGINT])
def test_a_signal_ends_a_loop_over_runs_and_only_sigterm_ends_all_training(number, tmp_path):
    data, own, outcomes = line(1), trainer(tmp_path), []
    with pytest.raises(KeyboardInterrupt if number == signal.SIGINT else SystemExit) as raised:
        for steps in (3, 4):
            sender = Calling(lambda: own.replicas.step == 1 and signal.raise_signal(number))
            outcomes.append(own.train(data, steps, observers=[sender], log_every=1))
    assert [(outcome.status, outcome.signal) for outcome in outcomes] == [("paused", number)]
    assert kept(tmp_path) == [own.step] and getattr(raised.value, "code", 130) == 128 + number
    if number == signal.SIGTERM:
        with pytest.raises(SystemExit):
            own.steps(data, 5)
    else:
        assert own.train(data, 5).status == "finished"


@pytest.mark.usefixtures("no_earlier_signals")
def test_a_notebook_survives_two_interrupts_and_runs_the_cell_again(monkeypatch):
    def interrupt():
        for _ in range(presses.pop(0) if presses else 0):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
    names, presses, ends = {"own": trainer(None), "data": line(1), "user": Calling(interrupt)}, [2, 1], []
    for _ in range(3):
        try:
            ends.append(eval("own.train(data, 9, observers=[user], log_every=1)", names).status)
        except KeyboardInterrupt:
            ends.append("interrupted")
    assert ends == ["interrupted", "paused", "finished"]


def test_a_trace_holds_the_steps_that_were_asked_for(tmp_path, monkeypatch):
    data, own, turns = line(1), trainer(tmp_path), []
    for name in ("start", "stop"):
        real = getattr(tf.profiler.experimental, name)
        monkeypatch.setattr(
            tf.profiler.experimental, name, lambda *given, real=real: (turns.append(own.replicas.step), real(*given))
        )
    own.train(data, 6, profile=(3, 4))
    assert next((tmp_path / "tensorboard").rglob("*.xplane.pb")).stat().st_size > 1000
    list(own.steps(data, 10, profile=(8, 9)))
    next(own.steps(data, 20, profile=(11, 15)))
    assert turns == [2, 4, 7, 9, 10, 11]
