"""Makes the `tf.function`s that a step calls, from code that may be the user's."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from .determinism import is_deterministic


def program_of(python_function: Callable[..., Any], xla: bool, autograph: bool = False) -> Any:
    """XLA's cache on the disk knows a program by its name and ops alone, so a deterministic one has another name."""

    def call(*arguments: Any) -> Any:
        return python_function(*arguments)

    call.__name__ = python_function.__name__ + "_deterministic" * is_deterministic()
    return tf.function(call, jit_compile=xla, autograph=autograph)


def trace(python_function: Callable[..., Any], specs: Sequence[Any], xla: bool) -> tuple[Any, Any]:
    """The `tf.function` and its program. AutoGraph takes seconds, so only code that proves to need it gets it."""
    try:
        function = program_of(python_function, xla)
        return function, function.get_concrete_function(*specs)
    except tf.errors.OperatorNotAllowedInGraphError:
        function = program_of(python_function, xla, autograph=True)
        return function, function.get_concrete_function(*specs)
