"""Finds the largest part that fits in a device's memory."""

import os
import resource
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import tensorflow as tf

from ..devices.hardware import Hardware
from ..devices.tracing import zeros_of
from ..errors import SetupError, is_out_of_memory
from ..feed.feed import Split
from ..network.batch_norm import Groups, OneGroupAPart
from ..network.randomness import zero_seed
from ..network.traces import resized
from ..objective import Objective
from .groups import cut, group_size
from .part import Part
from .part_setup import PartSetup
from .replicas import Replicas

CGROUP_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
MARK = 131  # A prime that few layers have, so it marks the tensors that grow with the part.
HOST_SHARE = 0.5  # The rest is for the input pipeline and the cache.
VIEWS = ("Identity", "IdentityN", "Reshape", "Squeeze", "ExpandDims", "StopGradient", "EnsureShape")


def host_memory() -> int:
    """Returns the machine's memory in bytes, or the limit of its container or of this process.

    Processes that share the machine say how many they are in TAPEWRIGHT_SHARERS, and get a share each.
    """
    limits = [text for path in CGROUP_LIMITS if path.exists() and (text := path.read_text().strip()).isdigit()]
    addresses = resource.getrlimit(resource.RLIMIT_AS)[0]
    share = min([psutil.virtual_memory().total, *map(int, limits)]) // int(os.environ.get("TAPEWRIGHT_SHARERS", 1))
    return min(share, addresses) if addresses > 0 else share


def largest_split(batch_size: int, hardware: Hardware, group: int, fits: Callable[[int], bool]) -> Split:
    """Returns the split into whole groups with the fewest parts whose part size `fits`."""
    split = cut(batch_size, hardware, batch_size, group)
    while not fits(split.part_size):
        if split.part_size == group:
            raise too_large(group)
        split = cut(batch_size, hardware, split.part_size - 1, group)
    return split


def too_large(group: int) -> SetupError:
    """Returns the error for a part that does not fit in memory, though it is only one group of so many examples."""
    if group == 1:
        cause = "Not even one example fits in memory."
        return SetupError(cause, "Use smaller examples or a smaller model.", topic="memory")
    cause = f"One group of {group} examples does not fit in memory, and no cut splits a group."
    return SetupError(cause, "Give a smaller `norm_size`, or freeze the batch norm.", topic="group_memory")


def fitting_split(
    replicas: Replicas,
    objective: Objective,
    batch_spec: Any,
    batch_size: int,
    norm_size: int,
    xla: bool,
    reserved: int = 0,
) -> Split:
    """Returns the split with the largest parts that fit. A GPU is tried; a CPU, which cannot recover, is estimated.

    `batch_spec` describes a part of any size. `reserved` bytes of each GPU are for what will be put there later.
    """
    hardware, network = replicas.hardware, replicas.network
    group = group_size(network, objective, norm_size)
    if not hardware.on_gpu:
        budget = HOST_SHARE * host_memory() / min(len(hardware.devices), batch_size // group)
        budget -= 3 * sum(v.shape.num_elements() * v.dtype.size for v in replicas.first.model)
        example = example_bytes(replicas, objective, batch_spec)

    def fits(size: int) -> bool:
        if not hardware.on_gpu:
            return size * example <= budget
        spec = resized(batch_spec, size)
        setup = PartSetup(network, replicas.layout, objective, spec, spec, Split(size), norm_size, xla)
        return runs_in_memory(replicas, setup, reserved)

    return largest_split(batch_size, hardware, group, lambda size: not hardware.agree([not fits(size)])[0])


def example_bytes(replicas: Replicas, objective: Objective, batch_spec: Any) -> int:
    """Returns an upper bound on the activations that one example keeps for the backward pass: all of them."""
    network, rows = replicas.network, MARK * objective.group_size

    def forward(batch: Any) -> tf.Tensor:
        with network.using_all([tf.convert_to_tensor(variable) for variable in replicas.first.model], Groups(rows)):
            inputs, targets = objective.prepare(batch, zero_seed(), True)
            return objective.score(network.call(inputs, True).outputs, targets).loss

    graph = tf.function(forward).get_concrete_function(resized(batch_spec, rows)).graph
    tensors = [tensor for op in graph.get_operations() if op.type not in VIEWS for tensor in op.outputs]
    shaped = [t for t in tensors if t.dtype.is_numeric and t.shape.is_fully_defined() and t.shape.rank]
    return sum(size * t.dtype.size for t in shaped if (size := t.shape.num_elements()) % MARK == 0) // rows


def runs_in_memory(replicas: Replicas, setup: PartSetup, reserved: int = 0) -> bool:
    """Runs one part on zeros, beside stand-ins for the accumulators, the all-reduce and the prefetched batches."""
    replica = replicas.first
    try:
        part = Part(setup, flat=True)
    except OneGroupAPart:
        return False
    program = replicas.network.frozen.on_device(part.program, replica.device)
    try:
        with tf.device(replica.device):
            batches = [zeros_of(setup.batch_spec) for _ in range(4)]
            stand_ins = [tf.zeros([3, *buffer.shape]) for buffer in part.program.structured_outputs]
            stand_ins.insert(0, tf.zeros([reserved // 4096, 1024]))
            weights, state = ([tf.convert_to_tensor(v) for v in group] for group in (replica.weights, replica.state))
            sums = program(weights, state, batches[0], zero_seed(), tf.ones(()))
            (stand_ins[-1][0] + sums[-1]).numpy()
    except tf.errors.OpError as error:
        if not is_out_of_memory(error):
            raise
        return False
    return True
