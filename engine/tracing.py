"""Traces code that may be the user's."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf


def trace(python_function: Callable[..., Any], specs: Sequence[Any], xla: bool) -> tuple[Any, Any]:
    """The `tf.function` and its program. AutoGraph takes seconds, so only code that proves to need it gets it."""
    try:
        function = tf.function(python_function, jit_compile=xla, autograph=False)
        return function, function.get_concrete_function(*specs)
    except tf.errors.OperatorNotAllowedInGraphError:
        function = tf.function(python_function, jit_compile=xla)
        return function, function.get_concrete_function(*specs)
