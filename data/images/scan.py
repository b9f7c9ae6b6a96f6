"""Decodes many images in parallel, passing over those that fail."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.ops.gen_dataset_ops import iterator_get_next

from ..store import Images

Tick = Callable[[int, int], None]
"""A progress callback: gets the count that is done, and the total."""

CHUNK_BYTES = 2**24
IMAGES_AHEAD = 8


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_threads(dataset: tf.data.Dataset, threads: int) -> tf.data.Dataset:
    """Runs the data set on threads of its own, in parallel over examples and not within one."""
    options = tf.data.Options()
    options.threading.private_threadpool_size = threads
    options.threading.max_intra_op_parallelism = 1
    # The autotuner would parallelise and prefetch what must stay lazy, and take memory as it pleases.
    options.autotune.enabled = False
    options.experimental_optimization.map_parallelization = False
    options.experimental_optimization.inject_prefetch = False
    # An example depends on its number alone, so op determinism need not make the reading serial.
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    return dataset.with_options(options)


def scan(
    images: Images, ids: np.ndarray, convert: Callable[[tf.Tensor], tf.Tensor], threads: int, tick: Tick | None = None
) -> Iterator[tuple[np.ndarray, Any]]:
    """Yields batches of (positions in `ids`, what `convert` makes of those images), in order."""
    read = images.reader()
    with tf.device("CPU"):
        load = as_written(lambda position, image_id: (position, convert(read(image_id))))
        converted = tf.data.Dataset.from_tensor_slices(ids).enumerate().map(load, threads).ignore_errors()
        elements = converted.element_spec[1].shape.num_elements()
        if elements:
            converted = converted.batch(int(np.clip(CHUNK_BYTES // elements, 1, 256)))
        ready = on_threads(converted.prefetch(2 if elements else IMAGES_AHEAD), threads)
        iterator = iter(ready)
    for arrays in _arrays(iterator):
        positions, values = arrays if elements else (array[None] for array in arrays)
        yield positions, values
        if tick:
            tick(int(positions[-1]) + 1, len(ids))


def _arrays(iterator: tf.data.Iterator) -> Iterator[list[np.ndarray]]:
    """Yields each element as read-only arrays that share its memory. `next` would cost a third of a small decode."""
    layout = iterator._iterator_resource, iterator._flat_output_types, iterator._flat_output_shapes
    with suppress(tf.errors.OutOfRangeError):
        while True:
            yield [np.asarray(memoryview(tensor)) for tensor in iterator_get_next(*layout)]


def as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turns AutoGraph off for the function: rewriting all that it calls takes seconds and changes nothing."""
    return tf.autograph.experimental.do_not_convert(function)
