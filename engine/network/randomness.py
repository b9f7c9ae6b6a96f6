"""Random numbers and dropout masks that belong to an example, and so are the same however its batch is cut.

A part's seed is int64 [2]: a key for the step, and the place of the part's first example in the whole batch.
"""

import math
from collections.abc import Iterator, Sequence

import keras
import tensorflow as tf
from tensorflow.python.ops.control_flow_v2_func_graphs import WhileBodyFuncGraph

from ..keras_private import noise_shape
from .traces import is_end_to_end, sides_of

WORDS_PER_COUNT = 4  # What Philox gives for each value of its counter.
KEYS = 2**31  # XLA packs both halves of a seed into 64 bits.
STOCK_CALLS = (keras.layers.Dropout.call, keras.layers.SpatialDropout2D.call)
FIRST_DRAW = 2**32  # The lower ones are the objective's.
DRAWS_PER_ITERATION = 2**40


def first_key(seed: int) -> int:
    """Returns the key of a run's first step. Each step adds 1, so the keys of near seeds lie far apart."""
    return seed * 2654435761 % KEYS


def zero_seed() -> tf.Tensor:
    return tf.zeros([2], tf.int64)


def uniform_by_example(seed: tf.Tensor, shape: Sequence[int | tf.Tensor], draw: int | tf.Tensor = 0) -> tf.Tensor:
    """Returns float32 numbers from 0 up to 1, in a row for each example of a part.

    Give it the `seed` of `Objective.prepare` as it is, and a `shape` that begins with the part's rows. An example then
    gets the same numbers on any devices, with XLA and without. Each call in one step needs a `draw` of its own.
    """
    rows, *each = shape
    size = math.prod(side if isinstance(side, int) else tf.cast(side, tf.int64) for side in each)
    counts = (size + WORDS_PER_COUNT - 1) // WORDS_PER_COUNT
    # Whole words, because XLA and TensorFlow's own kernel make different floats of them.
    words = tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=[rows, tf.cast(counts * WORDS_PER_COUNT, tf.int32)],
        key=tf.bitcast(seed[:1], tf.uint64),
        counter=tf.bitcast(tf.stack([seed[1] * counts, draw]), tf.uint64),
        alg=tf.random.Algorithm.PHILOX.value,
        dtype=tf.uint32,
    )
    numbers = tf.cast(tf.bitwise.right_shift(words, 8), tf.float32) * 2.0**-24
    return tf.reshape(numbers[:, :size], shape)


def normal_by_example(seed: tf.Tensor, shape: Sequence[int | tf.Tensor], draw: int = 0) -> tf.Tensor:
    """Returns standard normal numbers, with the arguments and the promises of `uniform_by_example`."""
    first, second = tf.unstack(uniform_by_example(seed, [*shape, 2], draw), axis=-1)
    return tf.sqrt(-2 * tf.math.log1p(-first)) * tf.cos(2 * math.pi * second)


def is_dropout(layer: keras.Layer) -> bool:
    """Returns whether the layer drops values by Keras's own code. Attention layers hold such a one."""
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
    sides, noise = sides_of(inputs), noise_shape(layer, inputs)
    shape = [sides[axis] if side is None else side for axis, side in enumerate(noise)] if noise else sides
    leading, draw = inputs.shape[0], next(draws) + _loop_iteration() * DRAWS_PER_ITERATION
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


def _loop_iteration() -> tf.Tensor | int:
    """Returns the iteration of the loop being traced, such as a recurrent cell's, or 0 outside any."""
    graph = tf.compat.v1.get_default_graph()
    return tf.cast(graph.get_operations()[0].outputs[0], tf.int64) if isinstance(graph, WhileBodyFuncGraph) else 0
