"""Chooses devices, makes the process's strategy, and limits the time that replicas wait for each other."""

import functools
import math
import os
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import tensorflow as tf
from tensorflow.python.eager import context

from ..errors import CollectiveTimeoutError, SetupError
from .cluster import resolve_cluster

T = TypeVar("T")

# Logical devices can only be made once, and cost nothing, so a process always gets a few.
SPARE_LOGICAL_CPUS = 4
DEFAULT_TIMEOUT = 1800.0
COMPILE_FACTOR, LONGEST_COMPILE_SECONDS = 10, 1800
KEYS_PER_STRATEGY = 100_000
NVIDIA_DRIVER_GPUS = Path("/proc/driver/nvidia/gpus")

_strategies: dict[tuple[str, ...], tf.distribute.Strategy] = {}


@dataclass(frozen=True)
class Hardware:
    """The devices that a run trains on, as `open_hardware` returns them.

    Each device holds one *replica*, or copy, of the model. A *worker* is a process: this is number `worker` of
    `workers`, and there is only one outside a cluster.
    """

    strategy: tf.distribute.Strategy
    worker: int = 0
    workers: int = 1
    timeout: float = 0.0  # Seconds that replicas or workers may wait for each other; 0 for ever.

    @property
    def devices(self) -> tuple[str, ...]:
        """This process's devices."""
        return tuple(self.strategy.extended.worker_devices)

    @property
    def replicas(self) -> int:
        """The number of devices over all workers."""
        return int(self.strategy.num_replicas_in_sync)

    @property
    def on_gpu(self) -> bool:
        return "GPU" in self.devices[0]

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    def first(self, replicas: int) -> "Hardware":
        """Returns only the first so many devices, of a single worker."""
        if replicas == self.replicas:
            return self
        names = [device.rpartition("device:")[2] for device in self.devices[:replicas]]
        return replace(self, strategy=_mirror(tuple(names)))

    def local_index(self) -> int:
        """Returns the current replica's position in `devices`, inside `strategy.run`."""
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        return int(tf.get_static_value(replica)) % len(self.devices)

    def agree(self, values: Sequence[float]) -> list[float]:
        """Returns the largest of each value over the workers. Every worker must call it at the same point."""
        if self.workers == 1:
            return list(values)
        row = tf.constant([values], tf.float64)
        gather = self._gather.get_concrete_function(row)
        return list(self.in_time(lambda: gather(row).numpy(), "the wait for the other workers").max(axis=0))

    def in_time(self, work: Callable[[], T], what: str, *, compiles: bool = False, needs: float = 0.0) -> T:
        """Runs work that all replicas share, and that `needs` so many seconds. It raises if that hangs."""
        if self.replicas == 1 or not self.timeout:
            return work()
        return within(with_time_to_compile(self.timeout) if compiles else self.timeout + needs, work, what)

    @functools.cached_property
    def _gather(self) -> tf.types.experimental.PolymorphicFunction:
        return tf.function(lambda row: self.strategy.gather(self.strategy.run(tf.identity, (row,)), 0), autograph=False)

    def describe(self) -> str:
        kind = gpu_details()[0].get("device_name", "GPU") if self.on_gpu else "CPU"
        local = f"{len(self.devices)} × {kind}"
        return local if self.workers == 1 else f"{self.workers} workers, each {local}"


def open_hardware(devices: str = "auto", cluster: str = "none", timeout: float = DEFAULT_TIMEOUT) -> Hardware:
    """Opens the `devices`: `auto`, `gpu`, `gpu:0,1`, `cpu` or `cpu:N`.

    In a cluster, or to leave GPUs and their memory to others, call it before any other use of TensorFlow.
    Replicas or workers that wait `timeout` seconds for each other raise `CollectiveTimeoutError`.
    """
    gpus, cpus = _parse_devices(devices)
    resolver = resolve_cluster(cluster, len(gpus))
    if resolver is None:
        return Hardware(_mirror(_claim(gpus, cpus)), timeout=timeout)
    if cpus > 1:
        cause = "A worker of a cluster has one CPU replica."
        raise SetupError(cause, "Ask for `cpu`.", topic="devices", choices=["cpu"])
    _configure(gpus, 1)
    kinds = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(implementation=kinds.NCCL if gpus else kinds.RING)
    join = functools.partial(tf.distribute.MultiWorkerMirroredStrategy, resolver, options)
    strategy = within(timeout, join, "the wait for the other workers to start")
    spec = resolver.cluster_spec()
    chiefs, others = (spec.num_tasks(job) if job in spec.jobs else 0 for job in ("chief", "worker"))
    worker = resolver.task_id + (chiefs if resolver.task_type == "worker" else 0)
    return Hardware(strategy, worker, chiefs + others, timeout)


def gpu_details() -> list[dict]:
    return [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.get_visible_devices("GPU")]


def unusable_gpu_warning() -> str | None:
    """Returns a warning if the driver has a GPU that TensorFlow cannot use, else None."""
    present = len(list(NVIDIA_DRIVER_GPUS.glob("*")))
    if not present or tf.config.list_physical_devices("GPU"):
        return None
    return (
        f"The NVIDIA driver reports {present} GPU(s), but TensorFlow can use none. Check CUDA_VISIBLE_DEVICES, "
        "install the `cuda` extra, and set TF_CPP_MIN_LOG_LEVEL=0 to see TensorFlow's own reason."
    )


def _parse_devices(devices: str) -> tuple[list[int], int]:
    """Returns the physical GPUs to use, and the number of logical CPUs, which is 0 beside GPUs."""
    match = re.fullmatch(r"auto|cpu(?::([1-9]\d?))?|gpu(?::(\d+(?:,\d+)*))?", devices.lower())
    if not match:
        raise SetupError(f"`{devices}` is not one of auto, gpu, gpu:0,1, cpu or cpu:2.", topic="device_list")
    if match[0].startswith("cpu"):
        return [], int(match[1] or 1)
    present = len(tf.config.list_physical_devices("GPU"))
    wanted = [int(index) for index in match[2].split(",")] if match[2] else list(range(present))
    if match[0] == "auto" and not present:
        return [], 1
    if not wanted or max(wanted) >= present:
        cause = f"`{devices}` was asked for, but TensorFlow finds {present} GPU(s). {unusable_gpu_warning() or ''}"
        raise SetupError(cause.rstrip(), topic="device_list")
    if len(set(wanted)) < len(wanted):
        raise SetupError(f"`{devices}` names a GPU twice.", topic="device_list")
    return wanted, 0


def _configure(gpus: list[int], logical_cpus: int) -> None:
    physical = tf.config.list_physical_devices("GPU")
    with suppress(RuntimeError):  # TensorFlow has started; `_claim` checks that what it has will do.
        tf.config.set_visible_devices([physical[index] for index in gpus], "GPU")
    reserve_logical_cpus(logical_cpus)


def reserve_logical_cpus(count: int = SPARE_LOGICAL_CPUS) -> None:
    """Splits the CPU into `count` devices. It has no effect once TensorFlow has run an op."""
    # With logical devices TensorFlow forgets `set_memory_growth`, and would take all of every GPU.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    cpu = tf.config.list_physical_devices("CPU")[0]
    with suppress(RuntimeError):
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)


def _claim(gpus: list[int], cpus: int) -> tuple[str, ...]:
    """Sets the devices up, and returns their names."""
    logical_cpus = max(cpus, SPARE_LOGICAL_CPUS)
    _configure(gpus, logical_cpus)
    if cpus > len(tf.config.list_logical_devices("CPU")) == 1:
        # TensorFlow was started first, as by building a model. Its context can still add CPUs, once.
        context.context().set_logical_cpu_devices(logical_cpus)
    physical, visible = tf.config.list_physical_devices("GPU"), tf.config.get_visible_devices("GPU")
    if any(physical[index] not in visible for index in gpus) or cpus > len(tf.config.list_logical_devices("CPU")):
        raise SetupError("TensorFlow has already started with other devices. Use a new process for these.")
    return tuple([f"GPU:{visible.index(physical[index])}" for index in gpus] or [f"CPU:{i}" for i in range(cpus)])


def _mirror(devices: tuple[str, ...]) -> tf.distribute.Strategy:
    if devices not in _strategies:
        # Two strategies would otherwise hand out the same collective keys.
        keys = {"_collective_key_base": KEYS_PER_STRATEGY * len(_strategies)}
        _strategies[devices] = type("MirroredStrategy", (tf.distribute.MirroredStrategy,), keys)(devices)
    return _strategies[devices]  # Its default on GPUs is NCCL.


def with_time_to_compile(seconds: float) -> float:
    return min(COMPILE_FACTOR * seconds, seconds + LONGEST_COMPILE_SECONDS)


def within(seconds: float, work: Callable[[], T], what: str) -> T:
    """Runs `work`, and raises `CollectiveTimeoutError` if it takes over `seconds`. With 0 there is no limit.

    A thread that waits inside NCCL cannot be woken, so the work gets one of its own, which is left behind. TensorFlow's
    own limit is no use here: it parks a thread for the whole time at every all-reduce.
    """
    if not seconds:
        return work()
    outcome: Future[T] = Future()

    def run() -> None:
        if not outcome.set_running_or_notify_cancel():
            return
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="tapewright-collective", daemon=True).start()
        ticks = math.ceil(seconds)
        for _ in range(ticks):  # Counted, not clocked, so that the time a process is suspended is not held against it.
            if wait([outcome], seconds / ticks).done:
                return outcome.result()
    except KeyboardInterrupt:  # The caller must not find a step half done. A second one ends this wait too.
        if not outcome.cancel():
            wait([outcome], seconds)
        raise
    raise CollectiveTimeoutError(f"{what} did not end within {seconds:g} s")
