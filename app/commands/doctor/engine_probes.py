"""Probes that run the real engine. Each returns named `values`, which `doctor` compares with the CPU's."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ...engine import (
    Evaluator,
    Feed,
    Objective,
    Replicas,
    Schedule,
    Split,
    Terms,
    TrainStep,
    UpdateRule,
    from_batches,
    open_hardware,
)
from ...engine.devices.buffers import to_host
from ...engine.devices.determinism import set_determinism
from . import networks
from .networks import CLASSES

STEPS, SIDE = 4, 24
PART_SIZE = 64  # Two groups for batch norm, so that no device idles and a part holds more than one group.


def train(
    devices: str,
    precision: str,
    xla: bool,
    *,
    parts: int = 2,
    network: str = "convolutional",
    side: int = SIDE,
    rule: UpdateRule | None = None,
) -> dict[str, Any]:
    """A few steps on one batch: how the weights changed, each step's loss, and whether the replicas stay identical."""
    hardware, batch_size = open_hardware(devices, timeout=0), parts * PART_SIZE
    with tf.device("CPU:0"):
        model = networks.build(network, side, precision, hardware.on_gpu)
    before = _by_role(model)
    replicas = Replicas(model, hardware, rule or UpdateRule("momentum"))
    split = Split.of_part_size(batch_size, hardware.replicas, PART_SIZE)
    step = TrainStep(replicas, _CrossEntropy(), _feed(batch_size, side), split, Schedule(learning_rate=0.05), xla=xla)
    losses = [step.run(1)[0]["loss"] / batch_size for _ in range(STEPS)]
    states = {_flat(to_host(replica.model + replica.slots)).tobytes() for replica in replicas.local}
    changes = {name: after - before[name] for name, after in _by_role(replicas.write_to_model()).items()}
    return {"values": changes, "losses": losses, "identical": len(states) == 1}


def transformer(devices: str, precision: str, xla: bool) -> dict[str, Any]:
    return train(devices, precision, xla, parts=1, network="transformer")


def optimizers(devices: str, precision: str, xla: bool) -> dict[str, Any]:
    """The update on flat and on whole weights, with decay, clipping and an average of the weights."""
    # With the usual epsilon, the sign of a gradient near zero would decide a whole step.
    adamw, lamb = (UpdateRule(name, options={"epsilon": 0.01}) for name in ("adamw", "lamb"))
    rule = UpdateRule({"hidden/kernel": "muon", "head": lamb, ".*": adamw}, clip_norm=0.5, ema_decay=0.5)
    return train(devices, precision, xla, parts=1, network="dense", side=2, rule=rule)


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
    """The forward pass alone, where batch norm uses its stored statistics and may be fused with a convolution."""
    hardware, rng = open_hardware(devices, timeout=0), np.random.default_rng(0)
    with tf.device("CPU:0"):
        model = networks.build("convolutional", SIDE, precision, hardware.on_gpu)
        for statistic in model.non_trainable_weights:
            statistic.assign(rng.uniform(0.1, 0.5, statistic.shape))
    replicas, feed = Replicas(model, hardware, "sgd"), _feed(PART_SIZE, SIDE)
    evaluator = Evaluator(replicas.network, hardware, _CrossEntropy(), feed, PART_SIZE, PART_SIZE, xla=xla)
    found = evaluator.run(replicas.evaluated_variables())
    assert found is not None
    return {"values": {"the outputs": found.records["outputs"]}}


class _CrossEntropy(Objective):
    def score(self, outputs: tf.Tensor, targets: tf.Tensor) -> Terms:
        return Terms(-tf.reduce_sum(tf.one_hot(targets, CLASSES) * tf.nn.log_softmax(outputs), -1))

    def records(self, outputs: tf.Tensor, targets: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"outputs": outputs}


def _feed(batch_size: int, side: int) -> Feed:
    """One batch of noise, tinted by class. Its labels are int32, which reach a GPU as int64."""
    rng, labels = np.random.default_rng(0), np.arange(batch_size, dtype=np.int32) % CLASSES
    images = rng.normal(size=(CLASSES, 1, 1, 3))[labels] + rng.normal(size=(batch_size, side, side, 3))
    return from_batches(lambda _: tf.data.Dataset.from_tensors((images.astype(np.float32), labels)).repeat())


def _by_role(model: keras.Model) -> dict[str, np.ndarray]:
    roles = {"the weights' change": model.trainable_weights, "batch norm's statistics": model.non_trainable_weights}
    return {name: _flat([weight.numpy() for weight in weights]) for name, weights in roles.items() if weights}


def _flat(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.ravel(array) for array in arrays])
