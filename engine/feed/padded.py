"""Short batches, filled up with copies of their own examples so that every part has the same size."""

from typing import Any, NamedTuple

import tensorflow as tf


class Padded(NamedTuple):
    """What a feed gives in place of a plain part if some rows must not count."""

    batch: Any
    batch_size: tf.Tensor  # float32, for each row: how many examples its whole batch has; negated for a filler.


def unwrap(part: Any) -> tuple[Any, tf.Tensor | None]:
    """The part as an objective knows it, and its `batch_size` if it is `Padded`."""
    return (part.batch, part.batch_size) if isinstance(part, Padded) else (part, None)


def rows_in(batch: Any) -> tf.Tensor:
    return tf.shape(tf.nest.flatten(batch)[0], tf.int64)[0]


def rows_of_spec(spec: Any) -> int:
    return tf.nest.flatten(spec)[0].shape[0]


def fill(batch: Any, rows: tf.Tensor | int) -> Padded:
    """Copies, because zeros would spoil a batch norm's statistics and may be no valid input."""
    real, places = rows_in(batch), tf.range(rows, dtype=tf.int64)
    filled = tf.cond(
        tf.equal(real, rows), lambda: batch, lambda: tf.nest.map_structure(lambda t: tf.gather(t, places % real), batch)
    )
    return Padded(filled, tf.cast(tf.where(places < real, real, -real), tf.float32))
