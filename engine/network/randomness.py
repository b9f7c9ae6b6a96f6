"""Random numbers that belong to an example, and so are the same however its batch is cut into parts.

A part's seed is int64 [2]: a key for the step, and the place of the part's first example in the whole batch.
"""

import math
from collections.abc import Sequence

import tensorflow as tf

WORDS_A_COUNT = 4  # What Philox gives for each value of its counter.
KEYS = 2**31  # XLA packs both halves of a seed into 64 bits.


def first_key(seed: int) -> int:
    """Returns the key of a run's first step. Each step adds 1, so the keys of near seeds lie far apart."""
    return seed * 2654435761 % KEYS


def uniform_by_example(seed: tf.Tensor, shape: Sequence[int | tf.Tensor], draw: int | tf.Tensor = 0) -> tf.Tensor:
    """Returns float32 numbers from 0 up to 1, in a row for each example of a part.

    Give it the `seed` of `Objective.prepare` as it is, and a `shape` that begins with the part's rows. An example then
    gets the same numbers on any devices, with XLA and without. Each call in one step needs a `draw` of its own.
    """
    rows, *each = shape
    size = math.prod(side if isinstance(side, int) else tf.cast(side, tf.int64) for side in each)
    counts = (size + WORDS_A_COUNT - 1) // WORDS_A_COUNT
    # Whole words, because XLA and TensorFlow's own kernel make different floats of them.
    words = tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=[rows, tf.cast(counts * WORDS_A_COUNT, tf.int32)],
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
