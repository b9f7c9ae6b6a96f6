"""Whatever a user may give as a learning rate, as a function of the step that a device can run on its own."""

import math
import numbers
from collections.abc import Callable
from typing import Any
from unittest import mock

import tensorflow as tf
from tensorflow.python.ops import cond_v2

from ..devices.tracing import trace
from ..errors import SetupError
from ..explain import brief
from .schedules import Schedule

Rate = Callable[[Any], tf.Tensor]
"""From the number of steps done, as an int64 tensor or an int, to the learning rate."""


def as_rate(given: Any) -> Rate:
    """Takes a number, a `Schedule`, a Keras schedule, or a function of the steps done."""
    if isinstance(given, Schedule | TracedRate):
        return given
    if isinstance(given, numbers.Real) and not isinstance(given, bool) and 0 <= float(given) < math.inf:
        return Schedule(learning_rate=float(given))
    if callable(given) and not isinstance(given, type):
        return TracedRate(given)
    raise SetupError(
        f"The learning rate is {given!r}.",
        "Give a number that is not negative, a schedule, or a function of the steps done.",
    )


class TracedRate:
    """A conditional makes the host wait for a GPU, so both its branches are computed and one result is selected."""

    def __init__(self, schedule: Callable[[tf.Tensor], Any]) -> None:
        def rate(step: tf.Tensor) -> tf.Tensor:
            return tf.reshape(tf.cast(schedule(step), tf.float32), [])

        try:
            # tf.cond, keras.ops.cond and AutoGraph's `if` all end in this function.
            with mock.patch.object(cond_v2, "cond_v2", _select):
                self._program = trace(rate, [tf.TensorSpec([], tf.int64)], xla=False)[1]
        except Exception as error:
            raise SetupError(
                f"The learning-rate schedule failed: {brief(error)}",
                "It gets the steps done as an int64 tensor, which `tf.cast` makes a float, and returns a scalar.",
            ) from None

    def __call__(self, step: tf.Tensor | int) -> tf.Tensor:
        if isinstance(step, int):  # The host is asking, and need not wait for a GPU.
            with tf.device("CPU:0"):
                return self._program(tf.constant(step, tf.int64))
        return self._program(tf.convert_to_tensor(step))


def _select(condition: tf.Tensor, if_true: Callable[[], Any], if_false: Callable[[], Any], name: Any = None) -> Any:
    return tf.nest.map_structure(lambda yes, no: tf.where(condition, yes, no), if_true(), if_false())
