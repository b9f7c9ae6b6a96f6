"""Keras's dropout, with a mask that follows each example's place in the whole batch."""

from collections.abc import Iterator

import keras
import tensorflow as tf
from tensorflow.python.ops.control_flow_v2_func_graphs import WhileBodyFuncGraph

from .randomness import uniform_by_example
from .traces import is_end_to_end

STOCK_CALLS = (keras.layers.Dropout.call, keras.layers.SpatialDropout2D.call)
FIRST_DRAW = 2**32  # The lower ones are the objective's.
DRAWS_A_TURN = 2**40


def is_dropout(layer: keras.Layer) -> bool:
    """Whether the layer drops values by Keras's own code. Attention layers hold such a one."""
    return type(layer).call in STOCK_CALLS and 0 < layer.rate < 1


@tf.autograph.experimental.do_not_convert
def dropout(
    layer: keras.layers.Dropout,
    seed: tf.Tensor,
    rows: int | None,
    draws: Iterator[int],
    inputs: tf.Tensor,
    training: bool | None = False,
) -> tf.Tensor:
    """Stands in for the layer's `call` on a part of so many `rows`. Each call takes the next of `draws`."""
    if not training:
        return inputs
    sides = [tf.shape(inputs)[axis] if side is None else side for axis, side in enumerate(inputs.shape)]
    noise = layer._get_noise_shape(inputs) if hasattr(layer, "_get_noise_shape") else layer.noise_shape
    shape = [sides[axis] if side is None else side for axis, side in enumerate(noise)] if noise else sides
    leading, draw = inputs.shape[0], next(draws) + _turn_of_loop() * DRAWS_A_TURN
    if len(shape) < len(sides) or (layer.noise_shape or [None])[0] == 1:  # All examples share the mask.
        numbers = uniform_by_example(seed * [1, 0], [1, *shape], draw)[0]
    elif rows and leading and leading % rows == 0:  # The first axis may also hold views, frames or patches.
        numbers = uniform_by_example(seed, [rows, leading // rows, *shape[1:]], draw)
        if leading > rows and is_end_to_end(inputs, rows):
            numbers = tf.transpose(numbers, [1, 0, *range(2, len(shape) + 1)])
        numbers = tf.reshape(numbers, shape)
    else:
        numbers = uniform_by_example(seed, shape, draw)
    return tf.where(numbers >= layer.rate, inputs / (1 - layer.rate), tf.zeros((), inputs.dtype))


def _turn_of_loop() -> tf.Tensor | int:
    """A loop's body, such as a recurrent cell, is traced once. Its first argument counts the turns."""
    graph = tf.compat.v1.get_default_graph()
    return tf.cast(graph.get_operations()[0].outputs[0], tf.int64) if isinstance(graph, WhileBodyFuncGraph) else 0
