"""Probes that run the real engine. Each returns named `values`, which `doctor` compares with the CPU's.

The networks' activations are smooth, so rounding errors stay small.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers, ops

from ... import engine
from ...engine import UpdateRule, open_hardware
from ...engine.devices.buffers import to_host
from ...engine.devices.determinism import set_determinism
from ...engine.feed.feed import Feed
from ...models.catalog import tuned

STEPS, SIDE, CLASSES = 4, 24, 8
PART_SIZE = 64  # Two groups for batch norm, so that no device idles and a part holds more than one group.


def _convolutional(x: KerasTensor) -> KerasTensor:
    """Applies ResNet's stem, which a GPU runs on blocks of pixels, and then the layers of ResNets and MobileNets."""
    x = layers.MaxPooling2D()(layers.BatchNormalization()(layers.Conv2D(16, 7, 2, use_bias=False)(x)))
    x = layers.DepthwiseConv2D(3, padding="same", activation="silu")(x)
    x = layers.BatchNormalization()(layers.Conv2D(32, 3, padding="same", use_bias=False)(x))
    return layers.GlobalAveragePooling2D()(layers.Activation("silu")(x))


def _transformer(x: KerasTensor) -> KerasTensor:
    x = layers.Conv2D(16, 8, 8)(x)
    x = layers.LayerNormalization()(x + layers.DepthwiseConv2D(7, padding="same")(x))
    heads = ops.reshape(layers.Dense(48)(x), (-1, x.shape[1] * x.shape[2], 6, 8))
    x = x + ops.reshape(ops.dot_product_attention(*ops.split(heads, 3, 2)), (-1, *x.shape[1:]))
    return layers.GlobalAveragePooling2D()(layers.Activation("gelu")(x))


def _dense(x: KerasTensor) -> KerasTensor:
    x = layers.Dense(16, "tanh", name="first")(layers.Flatten()(x))
    return layers.Dense(16, "tanh", name="hidden")(x)


def _classifier(body: Callable[[KerasTensor], KerasTensor], side: int, precision: str, for_gpu: bool) -> keras.Model:
    """Builds a classifier, with the faster layers that `train` would swap in on this kind of device."""

    def build() -> keras.Model:
        images = keras.Input((side, side, 3))
        return keras.Model(images, layers.Dense(CLASSES, name="head")(body(images)))

    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(precision)
    with tf.device("CPU:0"):
        return tuned(build, for_gpu=for_gpu)


def train(
    devices: str,
    precision: str,
    xla: bool,
    *,
    parts: int = 2,
    body: Callable[[KerasTensor], KerasTensor] = _convolutional,
    side: int = SIDE,
    rule: UpdateRule | None = None,
) -> dict[str, Any]:
    """Takes a few steps on one batch. Returns the weights' change, the losses, and whether the replicas agree."""
    hardware, batch_size = open_hardware(devices, timeout=0), parts * PART_SIZE
    model = _classifier(body, side, precision, hardware.on_gpu)
    before = _by_role(model)
    replicas = engine.Replicas(model, hardware, rule or UpdateRule("momentum"))
    split = engine.Split.of_part_size(batch_size, hardware.replicas, PART_SIZE)
    rate = engine.Schedule(learning_rate=0.05)
    step = engine.TrainStep(replicas, _CrossEntropy(), _feed(batch_size, side), split, rate, xla=xla)
    losses = [step.run(1)[0]["loss"] / batch_size for _ in range(STEPS)]
    states = {_flat(to_host(replica.model + replica.slots)).tobytes() for replica in replicas.local}
    changes = {name: after - before[name] for name, after in _by_role(replicas.write_to_model()).items()}
    return {"values": changes, "losses": losses, "identical": len(states) == 1}


def transformer(devices: str, precision: str, xla: bool) -> dict[str, Any]:
    """Trains the layers of ViTs and ConvNeXts."""
    return train(devices, precision, xla, parts=1, body=_transformer)


def optimizers(devices: str, precision: str, xla: bool) -> dict[str, Any]:
    """Trains on flat and on whole weights, with decay, clipping and an average of the weights."""
    # With the usual epsilon, the sign of a gradient near zero would decide a whole step.
    adamw, lamb = (UpdateRule(name, options={"epsilon": 0.01}) for name in ("adamw", "lamb"))
    rule = UpdateRule({"hidden/kernel": "muon", "head": lamb, ".*": adamw}, clip_norm=0.5, ema_decay=0.5)
    return train(devices, precision, xla, parts=1, body=_dense, side=2, rule=rule)


def deterministic(devices: str, precision: str, xla: bool) -> dict[str, Any]:
    """Trains under op determinism. A GPU does so twice, and it raises if the results differ in any bit."""
    runs = 2 if open_hardware(devices).on_gpu else 1
    set_determinism(True)
    try:
        # At another size, or TensorFlow would reuse the algorithms that it chose without determinism.
        results = [train(devices, precision, xla, parts=1, side=SIDE - 4) for _ in range(runs)]
    finally:
        set_determinism(False)
    if len({_flat(list(result["values"].values())).tobytes() for result in results}) > 1:
        raise RuntimeError("Two runs of the same steps gave different weights")
    return results[0]


def evaluation(devices: str, precision: str, xla: bool) -> dict[str, Any]:
    """Runs the forward pass alone, where batch norm uses its stored statistics and may be fused with a convolution."""
    hardware, rng = open_hardware(devices, timeout=0), np.random.default_rng(0)
    model = _classifier(_convolutional, SIDE, precision, hardware.on_gpu)
    with tf.device("CPU:0"):
        for statistic in model.non_trainable_weights:
            statistic.assign(rng.uniform(0.1, 0.5, statistic.shape))
    replicas, feed = engine.Replicas(model, hardware, "sgd"), _feed(PART_SIZE, SIDE)
    evaluator = engine.Evaluator(replicas.network, hardware, _CrossEntropy(), feed, PART_SIZE, PART_SIZE, xla=xla)
    found = evaluator.run(replicas.evaluated_variables())
    assert found is not None
    return {"values": {"the outputs": found.records["outputs"]}}


class _CrossEntropy(engine.Objective):
    def score(self, outputs: tf.Tensor, targets: tf.Tensor) -> engine.Terms:
        return engine.Terms(-tf.reduce_sum(tf.one_hot(targets, CLASSES) * tf.nn.log_softmax(outputs), -1))

    def records(self, outputs: tf.Tensor, targets: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"outputs": outputs}


def _feed(batch_size: int, side: int) -> Feed:
    """Repeats one batch of noise, tinted by class. Its labels are int32, which reach a GPU as int64."""
    rng, labels = np.random.default_rng(0), np.arange(batch_size, dtype=np.int32) % CLASSES
    images = rng.normal(size=(CLASSES, 1, 1, 3))[labels] + rng.normal(size=(batch_size, side, side, 3))
    return engine.from_batches(lambda _: tf.data.Dataset.from_tensors((images.astype(np.float32), labels)).repeat())


def _by_role(model: keras.Model) -> dict[str, np.ndarray]:
    roles = {"the weights' change": model.trainable_weights, "batch norm's statistics": model.non_trainable_weights}
    return {name: _flat([weight.numpy() for weight in weights]) for name, weights in roles.items() if weights}


def _flat(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.ravel(array) for array in arrays])
