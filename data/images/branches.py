"""Traces conditionals so that a branch which is not taken costs nothing."""

from contextlib import AbstractContextManager

import tensorflow as tf


def whole_branches() -> AbstractContextManager[None]:
    """Keeps branches as functions. TensorFlow would flatten them, and visit all their ops for each image.

    A `tf.function` that is called within may deadlock, so call one, or code that is not ours, under `as_usual`.
    """
    return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")


def as_usual() -> AbstractContextManager[None]:
    """Suspends `whole_branches`."""
    return tf.experimental.function_executor_type("")
