"""Probes of the machine itself. Like every probe, each takes `--devices` first."""

import time
from typing import Any

import numpy as np
import tensorflow as tf

from ... import nvidia
from ...engine import open_hardware
from ...engine.devices.hardware import gpu_details, unusable_gpu_warning
from ...runtime.programs import why_not_cached

BUFFER_ELEMENTS, REPEATS = 2**24, 5


def inventory(devices: str) -> dict[str, Any]:
    """Returns the devices, and the versions of the software."""
    hardware, physical = open_hardware(devices), tf.config.list_physical_devices("GPU")
    numbers = [physical.index(gpu) for gpu in tf.config.get_visible_devices("GPU")]
    cards = gpu_details()
    return {
        "devices": hardware.describe(),
        "replicas": hardware.replicas,
        "capabilities": {f"gpu:{n}": card["compute_capability"] for n, card in zip(numbers, cards, strict=True)},
        "unusable": unusable_gpu_warning() if devices == "auto" else None,
        "card_warnings": nvidia.card_warnings(cards),
        "uncached": why_not_cached(),
        "tensorflow": tf.__version__,
        "driver": nvidia.driver_version(),
        "driver_cuda": nvidia.newest_cuda_of_driver(),
        "cuda": nvidia.cuda_version(),
        "cudnn": nvidia.cudnn_version(),
        "nccl": nvidia.nccl_version(),
    }


def all_reduce(devices: str) -> dict[str, Any]:
    """Returns the replicas that got a wrong sum, and the bytes of one replica that are reduced in a second."""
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
