"""Lets code that has two equal forms choose the faster one while it is traced."""

import tensorflow as tf


def under_xla() -> bool:
    """Returns whether the function being traced will be compiled by XLA."""
    return tf.__internal__.get_enclosing_xla_context() is not None
