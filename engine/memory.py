"""Finds the largest part that fits in a device's memory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import tensorflow as tf

from .errors import SetupError
from .explain import is_out_of_memory
from .feed import Split
from .objective import Objective
from .part import Part
from .replicas import Replicas

CGROUP_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
HOST_SHARE = 0.5  # The rest is for the input pipeline and the cache.
PROBE_SIZE = 131  # A prime that no layer is likely to have, so it marks the tensors that grow with the part.
VIEWS = ("Identity", "IdentityN", "Reshape", "Squeeze", "ExpandDims", "StopGradient", "EnsureShape")


def host_memory() -> int:
    """The machine's memory in bytes, or its container's limit."""
    limits = [text for path in CGROUP_LIMITS if path.exists() and (text := path.read_text().strip()).isdigit()]
    return min([psutil.virtual_memory().total, *map(int, limits)])


def largest_split(batch_size: int, replicas: int, fits: Callable[[int], bool]) -> Split:
    """The split with the fewest parts whose part size `fits`."""
    local_batch = Split(batch_size, replicas).part_size
    for accum_steps in range(1, local_batch + 1):
        if local_batch % accum_steps == 0 and fits(local_batch // accum_steps):
            return Split(batch_size, replicas, accum_steps)
    raise SetupError("Not even one example fits in memory.", "Use smaller examples or a smaller model.", topic="memory")


def fitting_split(
    replicas: Replicas, objective: Objective, batch_spec: Any, batch_size: int, xla: bool, reserved: int = 0
) -> Split:
    """`batch_spec` describes a part of any size. A GPU is tried; a CPU is estimated, as running out there is fatal.

    `reserved` bytes of each GPU are for what will be put there later.
    """
    hardware = replicas.hardware
    if hardware.on_gpu:

        def fits(size: int) -> bool:
            return runs_in_memory(replicas, objective, _resized(batch_spec, size), xla, reserved)
    else:
        budget = HOST_SHARE * host_memory() / len(hardware.devices)
        budget -= 3 * sum(v.shape.num_elements() * v.dtype.size for v in replicas.first.model)
        example = example_bytes(replicas, objective, batch_spec)

        def fits(size: int) -> bool:
            return size * example <= budget

    return largest_split(batch_size, hardware.replicas, lambda size: not hardware.agree([not fits(size)])[0])


def example_bytes(replicas: Replicas, objective: Objective, batch_spec: Any) -> int:
    """An upper bound on the activations that one example keeps for the backward pass: all of them."""
    network = replicas.network

    def forward(batch: Any) -> tf.Tensor:
        seed = tf.zeros([2], tf.int64)
        inputs, targets = objective.prepare(batch, seed, True)
        values = [tf.convert_to_tensor(variable) for variable in replicas.first.model]
        return objective.score(network(*network.separate(values), inputs, seed, True)[0], targets).loss

    graph = tf.function(forward).get_concrete_function(_resized(batch_spec, PROBE_SIZE)).graph
    tensors = [tensor for op in graph.get_operations() if op.type not in VIEWS for tensor in op.outputs]
    shaped = [t for t in tensors if t.dtype.is_numeric and t.shape.is_fully_defined() and t.shape.rank]
    return sum(t.shape.num_elements() * t.dtype.size for t in shaped if t.shape[0] % PROBE_SIZE == 0) // PROBE_SIZE


def runs_in_memory(replicas: Replicas, objective: Objective, batch_spec: Any, xla: bool, reserved: int = 0) -> bool:
    """Runs one part on zeros, beside stand-ins for the accumulators, the all-reduce and the prefetched batches."""
    replica = replicas.first
    part = Part(replicas.network, objective, batch_spec, 1, xla, flat=True, layout=replicas.layout)
    try:
        with tf.device(replica.device):
            batches = [tf.nest.map_structure(lambda s: tf.zeros(s.shape, s.dtype), batch_spec) for _ in range(4)]
            stand_ins = [tf.zeros([3, *buffer.shape]) for buffer in part.program.structured_outputs]
            stand_ins.insert(0, tf.zeros([reserved // 4096, 1024]))
            weights, state = ([tf.convert_to_tensor(v) for v in group] for group in (replica.weights, replica.state))
            sums = part.program(weights, state, batches[0], tf.zeros([2], tf.int64), tf.ones(()))
            (stand_ins[-1][0] + sums[-1]).numpy()
    except tf.errors.OpError as error:
        if not is_out_of_memory(error):
            raise
        return False
    return True


def _resized(batch_spec: Any, size: int) -> Any:
    return tf.nest.map_structure(lambda spec: tf.TensorSpec([size, *spec.shape[1:]], spec.dtype), batch_spec)
