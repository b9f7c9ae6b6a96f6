"""TensorFlow's op determinism, kept off the input streams that are repeatable without it."""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf
from tensorflow.python.framework import config

is_deterministic = config.is_op_determinism_enabled


def set_determinism(wanted: bool) -> None:
    (config.enable_op_determinism if wanted else config.disable_op_determinism)()


@contextmanager
def parallel_input() -> Iterator[None]:
    """Keeps the iterators that are made inside it parallel. Op determinism makes serial any that reads a file."""
    before = is_deterministic()
    set_determinism(False)
    try:
        yield
    finally:
        set_determinism(before)


def is_repeatable(dataset: tf.data.Dataset) -> bool:
    """Returns whether its options say that the state outside it, such as the files that it reads, does not matter."""
    return dataset.options().experimental_external_state_policy == tf.data.experimental.ExternalStatePolicy.IGNORE
