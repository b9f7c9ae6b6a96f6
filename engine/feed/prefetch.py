"""Carries a worker's parts to their devices ahead of the step, and nothing back."""

import ctypes
import sys
from contextlib import nullcontext
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.data.ops.multi_device_iterator_ops import _PerDeviceGenerator
from tensorflow.python.distribute.values import PerReplica

from ..devices.determinism import is_repeatable, parallel_input
from ..devices.hardware import Hardware

PREFETCHED_STEPS = 2
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.
LARGEST_REUSED_BYTES = 2**25


class Prefetched(NamedTuple):
    """An iterator on each device. Being a tuple, it can be passed to a `tf.function` without a new trace."""

    iterators: tuple[tf.data.Iterator, ...]
    devices: tuple[str, ...]

    def __next__(self) -> Any:
        """Returns each replica's own element, as `strategy.run` takes them."""
        elements = []
        for iterator, device in zip(self.iterators, self.devices, strict=True):
            with tf.device(device):
                elements.append(iterator.get_next())
        return tf.nest.map_structure(lambda *values: PerReplica(values) if values[1:] else values[0], *elements)


def distribute(hardware: Hardware, parts: tf.data.Dataset, accum_steps: int) -> Prefetched:
    """Returns an iterator that gives each replica its parts of a step: in their `carried_spec`, stacked if several."""
    carried = carried_spec(hardware, parts.element_spec)
    host = tf.DeviceSpec.from_string(hardware.devices[0]).replace(device_type="CPU", device_index=0).to_string()
    with tf.device(host), parallel_input() if is_repeatable(parts) else nullcontext():
        if carried != parts.element_spec:
            parts = parts.map(lambda *part: cast_to(carried, part if type(carried) is tuple else part[0]))
        if accum_steps > 1:
            parts = parts.batch(accum_steps, drop_remainder=True, num_parallel_calls=len(hardware.devices) + 1)
        parts = parts.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
        return Prefetched(_deal(parts, host, hardware.devices), hardware.devices)


def carried_spec(hardware: Hardware, spec: Any) -> Any:
    """Returns the spec in which a part travels. int32 goes to a GPU as int64, or TensorFlow would fetch it back."""
    if not hardware.on_gpu:
        return spec
    return tf.nest.map_structure(lambda s: tf.TensorSpec(s.shape, tf.int64) if s.dtype == tf.int32 else s, spec)


def cast_to(spec: Any, part: Any) -> Any:
    return tf.nest.map_structure(lambda s, t: t if t.dtype == s.dtype else tf.cast(t, s.dtype), spec, part)


def _deal(parts: tf.data.Dataset, host: str, devices: tuple[str, ...]) -> tuple[tf.data.Iterator, ...]:
    """Deals the parts out to an iterator on each device.

    It is a strategy's own prefetcher, but for one thing: that keeps a number on each GPU, and fetches it for each part.
    """
    dealer = tf.raw_ops.AnonymousMultiDeviceIteratorV3(devices=devices, **parts._flat_structure)
    incarnation = tf.raw_ops.MultiDeviceIteratorInit(
        dataset=parts._variant_tensor, multi_device_iterator=dealer, max_buffer_size=PREFETCHED_STEPS
    )
    source, iterators, options = tf.constant(host), [], tf.data.Options()
    options.autotune.enabled = False  # There is nothing to tune, and the tuner's thread can take a minute to end.
    for shard, device in enumerate(devices):
        with tf.device(device):
            own = _PerDeviceGenerator(shard, dealer, int(incarnation), source, parts.element_spec, True)
            iterators.append(iter(own.prefetch(PREFETCHED_STEPS).with_options(options)))
            iterators[-1].source = parts  # A Python function in the stream lives only as long as its data set.
    _reuse_freed_memory()
    return tuple(iterators)


def _reuse_freed_memory() -> None:
    """Sets malloc's thresholds to those that glibc itself arrives at in a process with large arrays.

    The prefetcher's kernel has just made the whole process hand back all but 128 KiB of the memory that it frees.
    Every step would then fault its pages in again, which can double the time of a small one.
    """
    if sys.platform == "linux":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED_BYTES)
        mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_REUSED_BYTES)
