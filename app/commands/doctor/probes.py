"""The work that `doctor` has the devices do. Each probe takes `--devices`, and returns what fits in JSON."""

import time
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ... import nvidia
from ...engine import Objective, Replicas, Schedule, Split, Terms, TrainStep, UpdateRule, from_batches, open_hardware
from ...engine.buffers import to_host
from ...engine.hardware import gpu_details, unusable_gpu_warning
from ...models.layers.fast import speed_up

STEPS, PART_SIZE, SIDE, CLASSES = 4, 16, 32, 8
BUFFER_ELEMENTS, REPEATS = 2**24, 5


def inventory(devices: str) -> dict[str, Any]:
    hardware, physical = open_hardware(devices), tf.config.list_physical_devices("GPU")
    numbers = [physical.index(gpu) for gpu in tf.config.get_visible_devices("GPU")]
    cards = gpu_details()
    return {
        "devices": hardware.describe(),
        "replicas": hardware.replicas,
        "capabilities": {f"gpu:{n}": card["compute_capability"] for n, card in zip(numbers, cards, strict=True)},
        "unusable": unusable_gpu_warning() if devices == "auto" else None,
        "card_warnings": nvidia.card_warnings(cards),
        "tensorflow": tf.__version__,
        "driver": nvidia.driver_version(),
        "driver_cuda": nvidia.newest_cuda_of_driver(),
        "cuda": nvidia.cuda_version(),
        "cudnn": nvidia.cudnn_version(),
        "nccl": nvidia.nccl_version(),
    }


def train(devices: str, precision: str = "float32", xla: bool = False, parts: int = 2) -> dict[str, Any]:
    """A few steps of the real engine on one batch: how far each replica's weights moved, and each step's loss."""
    hardware, split = open_hardware(devices, timeout=0), Split(parts * PART_SIZE)
    with tf.device("CPU:0"):
        model, batches = _model(precision, hardware.on_gpu), tf.data.Dataset.from_tensors(_batch(split)).repeat()
    replicas = Replicas(model, hardware, UpdateRule("momentum"))
    split = Split.of_part_size(split.batch_size, hardware.replicas, PART_SIZE)
    feed, schedule = from_batches(lambda _: batches), Schedule(learning_rate=0.05)
    step = TrainStep(replicas, _CrossEntropy(), feed, split, schedule, xla=xla)
    losses = [step.run(1)[0]["loss"] / split.batch_size for _ in range(STEPS)]
    start = _flat(replicas.network.separate(model.get_weights())[0])
    ends = [_flat(replicas.network.separate(to_host(replica.model))[0]) for replica in replicas.local]
    states = [_flat(to_host(replica.model + replica.slots)).tobytes() for replica in replicas.local]
    return {"losses": losses, "change": (ends[0] - start).tolist(), "identical": len(set(states)) == 1}


def all_reduce(devices: str) -> dict[str, Any]:
    """The replicas that got a wrong sum, and the bytes of one replica's buffer that are reduced in a second."""
    hardware = open_hardware(devices, timeout=0)
    strategy, count = hardware.strategy, hardware.replicas
    pattern = (np.arange(BUFFER_ELEMENTS) % 1009).astype(np.float32)  # Whole numbers, so that the sum is exact.

    def own_buffer(context: tf.distribute.experimental.ValueContext) -> tf.Tensor:
        with tf.device(hardware.devices[context.replica_id_in_sync_group]):
            return tf.identity(pattern + context.replica_id_in_sync_group)

    @tf.function(autograph=False)
    def reduce(buffers: Any) -> Any:
        sums = strategy.run(lambda own: tf.distribute.get_replica_context().all_reduce("SUM", own), (buffers,))
        return strategy.experimental_local_results(sums)

    buffers, expected = strategy.experimental_distribute_values_from_function(own_buffer), count * pattern
    expected += sum(range(count))
    wrong = [replica for replica, total in enumerate(reduce(buffers)) if not np.array_equal(total, expected)]
    start = time.perf_counter()
    for _ in range(REPEATS):
        reduce(buffers)
    tf.test.experimental.sync_devices()
    return {"wrong": wrong, "bytes_per_second": REPEATS * pattern.nbytes / (time.perf_counter() - start)}


class _CrossEntropy(Objective):
    def score(self, outputs: tf.Tensor, targets: tf.Tensor) -> Terms:
        return Terms(-tf.reduce_sum(targets * tf.nn.log_softmax(outputs), -1))


def _model(precision: str, on_gpu: bool) -> keras.Model:
    """The kinds of layer that the built-in networks have. Its activations are smooth, so rounding stays small."""
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(precision)
    layers = keras.layers
    model = keras.Sequential([
        keras.Input((SIDE, SIDE, 3)),
        layers.Conv2D(16, 7, 2, use_bias=False), layers.BatchNormalization(), layers.MaxPooling2D(),
        layers.DepthwiseConv2D(3, padding="same", activation="silu"),
        layers.Conv2D(32, 3, padding="same", use_bias=False), layers.BatchNormalization(), layers.Activation("silu"),
        layers.GlobalAveragePooling2D(), layers.Dense(CLASSES),
    ])  # fmt: skip
    speed_up(model, for_gpu=on_gpu)
    return model


def _batch(split: Split) -> tuple[np.ndarray, np.ndarray]:
    """Noise, tinted by class."""
    rng, labels = np.random.default_rng(0), np.arange(split.batch_size) % CLASSES
    images = rng.normal(size=(CLASSES, 1, 1, 3))[labels] + rng.normal(size=(len(labels), SIDE, SIDE, 3))
    return images.astype(np.float32), np.eye(CLASSES, dtype=np.float32)[labels]


def _flat(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.ravel(array) for array in arrays])
