import importlib.util

import keras
import numpy as np
import pytest
import tensorflow as tf
import toy
from toy import batches, distance, make_replicas, make_step, slow, values

from tapewright.engine import Keeper, Schedule, SetupError, UpdateRule
from tapewright.engine.keras_private import config_without_rate
from tapewright.engine.optimizers.addons import ADDONS_OPTIMIZERS, import_addons
from tapewright.engine.optimizers.optimizers import OPTIMIZERS

RATE, STEPS = 0.01, 8
needs_addons = pytest.mark.skipif(not importlib.util.find_spec("tensorflow_addons"), reason="needs the addons extra")


def eager_loop(optimizer, data):
    weights = [tf.Variable(w.astype("float32"), name="kernel" if w.ndim > 1 else "bias") for w in toy.start_weights()]
    for x, y in zip(*data, strict=True):
        gradients = [tf.constant(g, tf.float32) for g in toy.gradients(values(weights), x, y)]
        optimizer.apply_gradients(zip(gradients, weights, strict=True))
    return values(weights)


def stock(name):
    if name == "adamw":
        optimizer = keras.optimizers.AdamW(RATE)
        optimizer.exclude_from_weight_decay(var_names=["bias"])
        return optimizer
    if name in ("momentum", "nesterov"):
        return keras.optimizers.SGD(RATE, momentum=0.9, nesterov=name == "nesterov")
    return keras.optimizers.get({"class_name": name, "config": {"learning_rate": RATE}})


@pytest.mark.parametrize("name", [name for name in OPTIMIZERS if name != "adamw"])  # Its decay is the update's.
def test_each_name_builds_the_optimizer_of_keras(name):
    ours = UpdateRule(name).build([tf.Variable(tf.zeros([2, 2]))], tf.Variable(RATE)).inner
    assert isinstance(ours, type(stock(name)))
    assert config_without_rate(ours) | {"name": ""} == config_without_rate(stock(name)) | {"name": ""}


@pytest.mark.parametrize("name", [name if name in ("adamw", "adafactor") else slow(name) for name in OPTIMIZERS])
def test_keras_optimizers_match_an_eager_loop(name):
    data, replicas = batches(STEPS), make_replicas(rule=UpdateRule(name))
    make_step(replicas, data, xla=name == "adamw", schedule=Schedule(learning_rate=RATE)).run(STEPS)
    assert distance(values(replicas.first.model), eager_loop(stock(name), data)) < 1e-5


@pytest.mark.parametrize("xla", [slow(False), True])
def test_lamb_scales_the_steps_of_kernels_with_their_decay_and_spares_biases(xla):
    data, weights = batches(4), toy.start_weights()
    replicas = make_replicas(rule=UpdateRule("lamb", weight_decay=0.5))
    make_step(replicas, data, xla=xla, schedule=Schedule(learning_rate=RATE)).run(4)
    means, squares = ([0 * weight for weight in weights] for _ in range(2))
    for n, (x, y) in enumerate(zip(*data, strict=True), 1):
        for i, gradient in enumerate(toy.gradients(weights, x, y)):
            means[i], squares[i] = 0.9 * means[i] + 0.1 * gradient, 0.999 * squares[i] + 0.001 * gradient**2
            step = means[i] / (1 - 0.9**n) / (np.sqrt(squares[i] / (1 - 0.999**n)) + 1e-7)
            if step.ndim > 1:
                step += 0.5 * weights[i]
                step *= np.linalg.norm(weights[i]) / np.linalg.norm(step)
            weights[i] = weights[i] - RATE * step
    assert distance(values(replicas.first.model), weights) < 1e-5


@needs_addons
@pytest.mark.parametrize("name", [name if name in ("LAMB", "SGDW") else slow(name) for name in ADDONS_OPTIMIZERS])
def test_addons_optimizers_match_an_eager_loop_across_a_checkpoint(name, tmp_path):
    data = batches(STEPS)
    for steps, devices, xla in ((3, 1, True), (STEPS - 3, 2, False)):
        replicas = make_replicas(devices=devices, rule=UpdateRule(f"addons.{name}"))
        keeper = Keeper(tmp_path, replicas)
        keeper.resume()
        make_step(replicas, data, devices, xla, schedule=Schedule(learning_rate=RATE)).run(steps)
        keeper.save_latest({})
    addons = import_addons().optimizers
    special = {
        "Lookahead": lambda: addons.Lookahead(addons.RectifiedAdam(RATE)),
        "LAMB": lambda: addons.LAMB(RATE, exclude_from_layer_adaptation=["bias"]),
        "SGDW": lambda: addons.SGDW(0.0, RATE, momentum=0.9),
    }
    expected = eager_loop(special.get(name, lambda: getattr(addons, name)(RATE))(), data)
    assert distance(expected, toy.start_weights()) > 1e-3
    for replica in replicas.local:
        assert distance(values(replica.model), expected) < 1e-5


def test_without_the_extra_the_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(SetupError, match=r"pip install '\.\[addons\]'"):
        make_replicas(rule=UpdateRule("addons.Yogi"))


def test_options_reach_the_optimizer_and_unknown_ones_are_refused():
    data, replicas = batches(3), make_replicas(rule=UpdateRule("adam", options={"beta_1": 0.5}))
    make_step(replicas, data, schedule=Schedule(learning_rate=RATE)).run(3)
    assert distance(values(replicas.first.model), eager_loop(keras.optimizers.Adam(RATE, beta_1=0.5), data)) < 1e-5
    with pytest.raises(SetupError, match="beta_1"):
        make_replicas(rule=UpdateRule("adam", options={"beta1": 0.5}))
