"""What a Keras user has written either runs, or is refused by name."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, losses
from toy import slow

from tapewright.engine import SetupError, Trainer

X = np.random.default_rng(0).normal(size=(8, 2)).astype("float32")
Y = (X[:, 0] > 0).astype("int32")
DATA = tf.data.Dataset.from_tensor_slices((X, Y)).batch(8, drop_remainder=True)


def model_of(*ends, kind=keras.Sequential):
    keras.utils.set_random_seed(0)
    return kind([keras.Input([2]), *ends])


@pytest.mark.parametrize("hook", ["train_step", "test_step", "compute_loss", "compute_metrics", "__call__"])
def test_a_hook_of_fit_is_refused_by_name(hook):
    own, patched = type("Own", (keras.Sequential,), {hook: print}), model_of(layers.Dense(1))
    setattr(patched, hook, print)
    for model in (model_of(layers.Dense(1), kind=own), patched):
        with pytest.raises(SetupError, match=f"its own `{hook}`.*(engine.Objective|`call`)"):
            Trainer(model, "mse")


def test_settings_that_would_be_ignored_are_refused():
    model = model_of(layers.Dense(1))
    model.compile(loss="mse", loss_weights=[2.0])
    with pytest.raises(SetupError, match="`loss_weights`"):
        Trainer(model, "mse")
    with pytest.raises(SetupError, match="given to `compile`"):
        Trainer(model, None)
    model.compile(loss="mse")
    with pytest.raises(SetupError, match="Own has its own `__call__`"):
        Trainer(model, type("Own", (losses.Huber,), {"__call__": print})())
    model.weights[0].overwrite_with_gradient = True
    with pytest.raises(SetupError, match="kernel has `overwrite_with_gradient`"):
        Trainer(model, "mse")


def test_an_optimizers_and_a_metrics_own_methods_run_and_an_ignored_class_does_not_count():
    class Idle(keras.optimizers.SGD):
        def apply_gradients(self, pairs):
            return super().apply_gradients([(0 * gradient, weight) for gradient, weight in pairs])

    class Percent(keras.metrics.SparseCategoricalAccuracy):
        def result(self):
            return 100 * super().result()

    model, loss = model_of(layers.Dense(2)), losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0)
    expected = {"loss": float(loss(Y, model(X))), "percent": 100 * np.mean(np.argmax(model(X), -1) == Y)}
    trainer = Trainer(model, loss, Idle(1.0), metrics={"percent": Percent()})
    assert trainer.train(DATA, 1, DATA).val == pytest.approx(expected)


@pytest.mark.parametrize(
    ("loss", "ends"),
    [
        ("sparse_categorical_crossentropy", lambda: [layers.Dense(2, dtype="mixed_bfloat16")]),
        (
            losses.SparseCategoricalCrossentropy(),
            lambda: [layers.Dense(2, kernel_initializer="zeros"), layers.Flatten()],
        ),
        (losses.BinaryFocalCrossentropy(), lambda: [layers.Dense(3, "sigmoid"), layers.Dense(1, "relu")]),
        ([losses.kl_divergence], lambda: [layers.Dense(2, "log_softmax")]),
    ],
)
def test_a_loss_on_probabilities_is_refused_anything_else(loss, ends):
    with pytest.raises(SetupError, match="takes probabilities"):
        Trainer(model_of(*ends()), loss).evaluate(DATA)


@pytest.mark.parametrize("from_logits", [slow(False), True])
@pytest.mark.parametrize(
    ("kind", "ends"),
    [
        (losses.SparseCategoricalCrossentropy, lambda: [layers.Dense(2, "softmax", dtype="mixed_float16")]),
        (losses.BinaryCrossentropy, lambda: [layers.Dense(1), layers.Lambda(lambda x: (tf.tanh(x) + 1) / 2)]),
    ],
)
def test_probabilities_are_scored_as_such(kind, ends, from_logits):
    model = model_of(*ends())
    outputs = np.float32(model(X))
    right = outputs[np.arange(8), Y] if outputs.shape[1] == 2 else np.where(Y, outputs[:, 0], 1 - outputs[:, 0])
    found = Trainer(model, kind(from_logits=from_logits), metrics=["accuracy"]).evaluate(DATA)
    assert found == pytest.approx({"loss": -np.log(right).mean(), "accuracy": np.mean(right > 0.5)}, abs=2e-3)
