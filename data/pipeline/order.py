"""Which example is the k-th of a run, and its random numbers: both are functions of (seed, k)."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from ..source import Source

Order = Callable[[tf.Tensor], tf.Tensor]
"""Traced: from places in the run to examples, both int64 vectors."""

DRAWS = 48  # Random numbers an example. A multiple of 4, which is what one Philox counter gives.
SHUFFLE_ROUNDS = 16  # TensorFlow's default of 4 leaves neighbours near each other in a large set.


def in_order(count: int) -> Order:
    """Returns the data's own order, in which the last example repeats for ever."""
    return lambda places: tf.minimum(places, count - 1)


def shuffled(count: int, seed: int) -> Order:
    """Returns an order with every example once an epoch, shuffled anew each time."""
    return lambda places: _nth_of_epochs(places, count, seed, 0)


def balanced_classes(source: Source, seed: int) -> Order:
    """Returns an order with every class equally often. Having no class counts as one more.

    Within a class, every example comes once before any comes again.
    """
    # Examples may have boxes beside their labels.
    examples, labels = source.target.occurrences() if source.labels is None else (np.arange(len(source)), source.labels)
    without = np.flatnonzero(np.bincount(examples, minlength=len(source)) == 0)
    labels = np.concatenate([labels, np.full(len(without), len(source.label_names))])
    _, sizes = np.unique(labels, return_counts=True)
    with tf.device("CPU"):
        by_class = tf.constant(np.concatenate([examples, without])[np.argsort(labels, kind="stable")], tf.int64)
        starts, counts = tf.constant(np.cumsum(sizes) - sizes, tf.int64), tf.constant(sizes, tf.int64)

    def order(places: tf.Tensor) -> tf.Tensor:
        chosen = _nth_of_epochs(places, len(sizes), seed, 0)
        within = _nth_of_epochs(places // len(sizes), tf.gather(counts, chosen), seed, chosen + 1)
        return tf.gather(by_class, tf.gather(starts, chosen) + within)

    return order


def draws(places: tf.Tensor, seed: int) -> tf.Tensor:
    """Returns uniform float32 [examples, DRAWS] for consecutive places. No row depends on where a batch is cut."""
    counter = tf.cast(tf.stack([places[0] * (DRAWS // 4), 0]), tf.uint64)
    return tf.raw_ops.StatelessRandomUniformV2(
        shape=[places.shape[0], DRAWS],
        key=tf.constant([seed], tf.uint64),
        counter=counter,
        alg=tf.random.Algorithm.PHILOX.value,
    )


def alternating(count: int, seed: int) -> Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]:
    """Returns a traceable function from places, their examples and their `draws` to draws that alternate by epoch.

    An example's first number, which decides the mirror, is then below a half in every other epoch. It is still uniform.
    """
    with tf.device("CPU"):
        first_halves = tf.constant(np.random.RandomState(seed).randint(0, 2, count), tf.int64)

    def alternate(places: tf.Tensor, examples: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
        halves = tf.cast((tf.gather(first_halves, examples) + places // count) % 2, tf.float32)
        return tf.concat([(halves[:, None] + numbers[:, :1]) / 2, numbers[:, 1:]], 1)

    return alternate


def _nth_of_epochs(places: tf.Tensor, count: int | tf.Tensor, seed: int, lane: int | tf.Tensor) -> tf.Tensor:
    zeros = tf.zeros_like(places)
    names = tf.strings.reduce_join(
        tf.as_string(tf.stack([zeros + seed, zeros + lane, places // count], 1)), 1, False, " "
    )
    # The cipher behind the shuffle uses few bits of a key, so near seeds need unrelated keys.
    keys = tf.stack([tf.strings.to_hash_bucket_fast(names + word, 2**31) for word in "abc"], 1)
    shuffle = tf.raw_ops.RandomIndexShuffle(
        index=places % count, seed=keys, max_index=zeros + count - 1, rounds=SHUFFLE_ROUNDS
    )
    return tf.reshape(shuffle, places.shape)
