"""`Trainer`, as its users call it, against eager Keras."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
import toy
from keras import layers, losses
from toy import distance

from tapewright.engine import Goal, Interval, Objective, Observer, Plan, SetupError, Terms, Trainer
from tapewright.engine.trainer.datasets import TrainingData
from tapewright.engine.trainer.supervised import Supervised

X, Y = (array[0][:22] for array in toy.batches(1))
WEIGHTS = np.linspace(0, 2, len(X))
CROSS_ENTROPY = losses.SparseCategoricalCrossentropy(from_logits=True)
slices = tf.data.Dataset.from_tensor_slices


def two_in_two_out():
    keras.utils.set_random_seed(0)
    inputs = {"left": keras.Input([2], name="left"), "right": keras.Input([4], name="right")}
    hidden = layers.Dense(8, "tanh")(layers.Concatenate()([inputs["left"], inputs["right"]]))
    return keras.Model(inputs, [layers.Dense(3, name="kind")(hidden), layers.Dense(1, name="size")(hidden)])


def test_several_inputs_and_outputs_with_weights_and_short_batches_match_an_eager_loop():
    model, inputs, targets = two_in_two_out(), {"left": X[:, :2], "right": X[:, 2:]}, {"kind": Y, "size": X[:, 0]}
    dataset = slices((inputs, targets, WEIGHTS)).batch(8)
    loss, rows = {"kind": CROSS_ENTROPY, "size": "mse"}, []
    trainer = Trainer(model, loss, "sgd", 2, devices="cpu:2", learning_rate=0.1, metrics=["accuracy"])

    class Rows(Observer):
        def on_row(self, row):
            rows.append(row)

    of_unknown_length = dataset.filter(lambda *_: True)
    outcome = trainer.train(dataset, 4, val=of_unknown_length, observers=[Rows()], log_every=1)

    def eager(x, y, weights):
        kind, size = model(x)
        total = CROSS_ENTROPY(y["kind"], kind, weights) + losses.MeanSquaredError()(y["size"], size, weights)
        return total, np.mean(np.argmax(kind, -1) == y["kind"])

    optimizer = keras.optimizers.SGD(0.1)
    for row, batch in zip(rows[:4], dataset.repeat().take(4), strict=True):
        with tf.GradientTape() as tape:
            total, accuracy = eager(*batch)
        optimizer.apply(tape.gradient(total, model.trainable_variables), model.trainable_variables)
        assert (row["loss"], row["accuracy"]) == pytest.approx((float(total), accuracy), abs=1e-5)
    total, accuracy = eager(inputs, targets, WEIGHTS)
    assert outcome.val == pytest.approx({"loss": float(total), "accuracy": accuracy}, abs=1e-5)
    assert distance(model.get_weights(), trainer.write_to_model().get_weights()) < 1e-5


def test_a_loop_that_is_left_and_resumed_ends_with_the_bits_of_an_unbroken_run(tmp_path):
    def dataset():
        return slices((X, Y)).shuffle(len(X), seed=0).batch(8)

    def trainer(folder):
        goal = Goal("accuracy", maximise=True)
        return Trainer(toy.network(noisy=True), CROSS_ENTROPY, model_dir=folder, metrics=["accuracy"], goal=goal)

    unbroken, first, data = trainer(None), trainer(tmp_path), dataset()
    unbroken.train(dataset(), 9)
    for step, _ in first.steps(data, 9):
        if step == 2:
            break
    with pytest.raises(KeyError, match=r"'los' is not one of.*accuracy"):
        for step, metrics in first.steps(data, 9):
            assert step in (3, 4) and metrics["loss" if step == 3 else "los"] > 0
    accuracy = first.evaluate(slices((X, Y)).batch(8))["accuracy"]
    first.save()
    at_four = first.write_to_model().get_weights()

    resumed = trainer(tmp_path)
    assert (resumed.step, resumed.best.step, resumed.best.value) == (4, 4, accuracy)
    assert [step for step, _ in resumed.steps(dataset(), 9)] == [5, 6, 7, 8, 9]
    assert distance(resumed.write_to_model().get_weights(), unbroken.write_to_model().get_weights()) == 0
    assert distance(resumed.write_to_model(best=True).get_weights(), at_four) == 0
    assert trainer(tmp_path).step == 9


def test_a_model_without_weights_or_targets_trains_on_a_function_of_the_step():
    class Autoencoder(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(toy.FEATURES)

        def call(self, x):
            self.add_loss(tf.reduce_mean((self.dense(x) - x) ** 2))
            return x

    starts, trainer = [], Trainer(Autoencoder(), None, learning_rate=0.05)

    def from_step(start):
        starts.append(start)
        return slices(X).batch(11, drop_remainder=True).repeat().skip(start)

    first, second = (metrics["loss"] for _, metrics in trainer.steps(from_step, 2))
    model = trainer.write_to_model()
    _, third = next(trainer.steps(lambda start: from_step(start), 3))
    assert third["loss"] == pytest.approx(np.mean((model.dense(X[:11]) - X[:11]) ** 2), abs=1e-6)
    assert third["loss"] < first != second and starts[-1] == 2


def test_a_keras_metric_that_is_no_mean_sees_each_validation_example_once():
    model = keras.Sequential([keras.Input([toy.FEATURES]), layers.Dense(1, "sigmoid")])
    trainer = Trainer(model, "binary_crossentropy", accum_steps=3, metrics=[keras.metrics.AUC(name="auc"), "mae"])
    positive, scores = (Y == 0).astype("int32"), model(X).numpy()[:, 0]
    found = trainer.evaluate(slices((X, positive)).batch(5))
    assert found["auc"] == pytest.approx(float(keras.metrics.AUC()(positive, scores)))
    assert found["mae"] == pytest.approx(np.abs(positive - scores).mean())
    only_once = iter([(X, positive)] * 2)
    with pytest.raises(SetupError, match="each time that it is read"):
        trainer.evaluate(tf.data.Dataset.from_generator(lambda: only_once, (tf.float32, tf.int32)))


@pytest.mark.parametrize("reduction", ["sum_over_batch_size", "mean_with_sample_weight"])
@pytest.mark.parametrize("masked", [False, True])
def test_a_loss_on_sequences_is_reduced_as_keras_does(reduction, masked):
    tokens, weights = tf.constant([[1, 2, 0], [2, 0, 0], [1, 1, 2]]), tf.constant([[1, 2, 3], [4, 5, 6], [0, 1, 1.0]])
    model = keras.Sequential([layers.Embedding(3, 3, mask_zero=masked)])
    loss, outputs = losses.SparseCategoricalCrossentropy(True, reduction=reduction), model(tokens)
    terms = Supervised(model, loss).score(outputs, (tokens, weights, tf.zeros(3))).complete()
    assert np.sum(terms["loss"]) / np.sum(terms["weight"]) == pytest.approx(float(loss(tokens, outputs, weights)))


def test_sample_weights_that_sum_to_less_than_one_still_divide_the_loss():
    model, weights = toy.network(), WEIGHTS / 1000
    loss = losses.SparseCategoricalCrossentropy(True, reduction="mean_with_sample_weight")
    with tf.GradientTape() as tape:
        expected = loss(Y, model(X), weights)
    stepped = [w - 0.1 * g for w, g in zip(model.weights, tape.gradient(expected, model.weights), strict=True)]
    trainer, dataset = Trainer(model, [loss], "sgd", learning_rate=0.1), slices((X, Y, weights)).batch(len(X))
    assert trainer.evaluate(dataset)["loss"] == pytest.approx(float(expected))
    assert next(trainer.steps(dataset, 1))[1]["loss"] == pytest.approx(float(expected))
    assert distance(stepped, trainer.write_to_model().get_weights()) < 1e-6
    with pytest.raises(SetupError, match="only a model with one loss"):
        Supervised(model, loss).score([model(X)] * 2, (tf.constant(Y), tf.constant(weights), tf.zeros(len(X))))


def test_one_output_may_be_a_vector_and_have_its_loss_and_target_by_name():
    inputs, logits, positive = keras.Input([2]), tf.constant([0.2, -1, 3, 0.4]), tf.constant([1, 0, 0, 1])
    model, loss = keras.Model(inputs, layers.Dense(1, name="out")(inputs)), losses.BinaryCrossentropy(True)
    terms = Supervised(model, {"out": loss}, ["accuracy"]).score(
        logits, ({"out": positive}, tf.range(4.0), tf.zeros(4))
    )
    assert terms.loss.numpy() == pytest.approx(np.arange(4) * np.log1p(np.exp([-0.2, -1, 3, -0.4])), abs=1e-6)
    assert terms.metrics["accuracy"].numpy().tolist() == [1, 1, 0, 1]


def test_freezing_other_layers_afterwards_is_refused():
    model = keras.Sequential([keras.Input([toy.FEATURES]), layers.Dense(toy.FEATURES), layers.Dense(toy.FEATURES)])
    model.layers[0].trainable = False
    trainer = Trainer(model, CROSS_ENTROPY)
    model.layers[0].trainable, model.layers[1].trainable = True, False
    with pytest.raises(SetupError, match="make a new Trainer"):
        trainer.evaluate(slices((X, Y)).batch(8))


def test_patience_starts_anew_under_another_scope_and_observers_hear_every_hook(tmp_path):
    right, wrong, heard = slices((X, Y)).batch(len(X)), slices((X, (Y + 1) % 3)).batch(len(X)), mock.Mock(Observer)
    heard.mark.return_value = None
    first = Trainer(toy.network(), CROSS_ENTROPY, "sgd", model_dir=tmp_path, learning_rate=1)
    first.train(right, 5, right, observers=[heard])
    hooks = {name for name, member in vars(Observer).items() if callable(member)}
    assert {call[0] for call in heard.method_calls} == hooks
    second = Trainer(toy.network(), CROSS_ENTROPY, "sgd", model_dir=tmp_path, goal=Goal(scope="other"))
    outcome = second.train(wrong, 8, wrong, eval_every=1, patience=1)
    assert (outcome.status, outcome.best.step) == ("finished", 8)


def test_a_function_that_gives_a_finite_data_set_resumes_in_a_later_epoch():
    data = TrainingData(tf.data.Dataset.range(6).batch(2, drop_remainder=True).skip)
    assert [int(batch[0]) for batch in data.from_step(4).take(4)] == [2, 4, 0, 2]


def test_numbers_serve_as_intervals():
    assert [type(Plan(steps).steps_to_next_event(0, 0)) for steps in (1e1, np.int64(9))] == [int, int]
    assert Plan(9, 2, 3.0, Interval(4), stop_after=None) == Plan(9, Interval(2), Interval(3), 4)
    with pytest.raises(SetupError, match="`save_every` is '10m'"):
        Plan(9, save_every="10m")


class NoTerms(Objective):
    def score(self, outputs, targets):
        return outputs


class LogsPenalty(Objective):
    def score(self, outputs, targets):
        return Terms(outputs[:, 0], metrics={"penalty": tf.ones_like(outputs[:, 1])})


def test_a_metric_called_penalty_is_evaluated_and_its_absence_in_training_is_mentioned(caplog):
    trainer = Trainer(toy.network(), LogsPenalty(), "sgd")
    data = tf.data.Dataset.from_tensors((tf.ones([4, *trainer.replicas.network.model.input_shape[1:]]), tf.zeros(4)))
    trainer.train(data, 1)
    assert "hides the metric of that name. Call it `mean_penalty`" in caplog.text
    assert trainer.evaluate(data)["penalty"] == 1


@pytest.mark.parametrize(
    ("made_with", "trained_with", "message"),
    [
        ({"model": toy.network}, {}, "model is of type function"),
        ({"loss": "crossentropy"}, {}, "no loss called"),
        ({"loss": losses.Huber}, {}, "class Huber, not an object"),
        ({"loss": losses.Huber(reduction="sum")}, {}, "reduction='sum'"),
        ({"loss": lambda y, out: tf.reduce_mean(out)}, {}, "not a value for each"),
        ({"loss": lambda y, out: out[:, :1] - tf.cast(y, "float32")}, {}, "compares different examples"),
        ({"loss": lambda y, out: y.numpy()}, {}, r"loss failed.*'numpy' \(test_trainer.py, line \d+\)"),
        ({"loss": [CROSS_ENTROPY] * 2}, {}, "2 entries in the loss"),
        ({"loss": NoTerms()}, {}, "Return Terms"),
        ({"loss": None}, {}, "no layer calls `add_loss`"),
        ({"optimizer": keras.optimizers.SGD(), "learning_rate": 0.1}, {}, "rate of its own"),
        ({"learning_rate": "0.1"}, {}, "learning rate is '0.1'"),
        ({"accum_steps": 3}, {}, "batch of 6 or 9.*`batch_size`"),
        ({"accum_steps": 0.5}, {}, "`accum_steps` is 0.5"),
        ({"devices": 2}, {}, "cpu:2"),
        ({"xla": "yes"}, {}, "True, False or 'auto'"),
        ({"model_dir": __file__}, {}, "cannot be made a folder"),
        ({"metrics": ["acuracy"]}, {}, "no metric called"),
        ({"goal": Goal("accuracy")}, {}, "Add it to `metrics`"),
        ({"batch_size": 4}, {}, "in its data set.*larger than 4"),
        ({}, {"dataset": (X, Y)}, "from_tensor_slices"),
        ({}, {"dataset": slices((X, Y))}, r"call `\.batch"),
        ({}, {"dataset": slices((X, Y)).batch(99, drop_remainder=True)}, "is empty"),
        ({}, {"dataset": slices({"x": X, "y": Y}).batch(8)}, "a dict of x, y, not"),
        ({}, {"dataset": slices((X[:, :5], Y)).batch(8)}, r"shapes \(None, 5\).*value 6"),
        ({}, {"dataset": slices((X, Y + 3)).batch(8)}, "outside the valid range"),
        ({"metrics": [keras.metrics.AUC(name="auc")]}, {"val": slices((X, Y)).batch(8)}, "metric auc failed"),
        ({}, {"steps": "9"}, "`steps` is '9'"),
        ({}, {"val": slices((X, Y)).batch(8).repeat()}, "never ends"),
        ({}, {"eval_every": 5}, "Give `val`"),
        ({}, {"observers": [keras.callbacks.History()]}, "engine.Observer"),
        ({}, {"profile": 3}, r"as \(20, 30\)"),
        ({}, {"profile": (2, 3)}, "after the last step"),
        ({}, {"profile": (1, 1)}, "nowhere to write"),
    ],
)
def test_a_wrong_argument_gets_a_short_message(made_with, trained_with, message):
    with pytest.raises(SetupError, match=message) as raised:
        trainer = Trainer(**{"model": toy.network(), "loss": CROSS_ENTROPY, "optimizer": "sgd"} | made_with)
        trainer.train(**{"dataset": slices((X, Y)).batch(8), "steps": 1} | trained_with)
    assert len(str(raised.value)) < 300 and "\n" not in str(raised.value)


def test_the_example_gets_two_devices_although_its_model_started_tensorflow(tmp_path):
    example = Path(__file__).parents[3] / "examples" / "own_loop.py"
    run = subprocess.run([sys.executable, example, tmp_path, "cpu:2"], capture_output=True, text=True, check=True)
    assert "2 × CPU, from step 0" in run.stdout and "takes probabilities" not in run.stderr
    assert float(run.stdout.split()[-1]) > 0.9
    assert (tmp_path / "latest" / "ckpt-200.index").exists()
