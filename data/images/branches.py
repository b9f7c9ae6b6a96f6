"""Traces conditionals so that a branch which is not taken costs nothing."""

from contextlib import AbstractContextManager

import tensorflow as tf


def whole_branches() -> AbstractContextManager[None]:
    """Branches stay functions. TensorFlow would flatten them, and visit every op of every branch for each image.

    A `tf.function` that is called within may deadlock, so call one, or code that is not ours, under `as_usual`.
    """
    return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")


def as_usual() -> AbstractContextManager[None]:
    """Suspends `whole_branches`."""
    return tf.experimental.function_executor_type("")
