"""Short batches, filled up with copies of their own examples so that every part has the same size."""

from typing import Any, NamedTuple

import tensorflow as tf

from .totals import EXAMPLES


class Filled(NamedTuple):
    """What a feed gives in place of a plain part if some rows must not count."""

    batch: Any
    batch_size: tf.Tensor  # float32, for each row: how many examples its whole batch really has, or 0 for a filler.


def unwrap(part: Any) -> tuple[Any, tf.Tensor | None]:
    """The part as an objective knows it, and its `batch_size` if it is `Filled`."""
    return (part.batch, part.batch_size) if isinstance(part, Filled) else (part, None)


def rows_in(batch: Any) -> tf.Tensor:
    return tf.shape(tf.nest.flatten(batch)[0], tf.int64)[0]


def fill(batch: Any, rows: tf.Tensor | int) -> Filled:
    """Copies, because zeros would spoil a batch norm's statistics and may be no valid input."""
    real, places = rows_in(batch), tf.range(rows, dtype=tf.int64)
    filled = tf.cond(
        tf.equal(real, rows), lambda: batch, lambda: tf.nest.map_structure(lambda t: tf.gather(t, places % real), batch)
    )
    return Filled(filled, tf.where(places < real, tf.cast(real, tf.float32), 0.0))


def without_fillers(terms: dict[str, tf.Tensor], batch_size: tf.Tensor | None) -> dict[str, tf.Tensor]:
    """Zeroes the fillers' terms, and adds one that counts the real examples."""
    if batch_size is None:
        return terms
    counted = terms | {EXAMPLES: tf.ones_like(batch_size)}
    return {name: tf.where(batch_size > 0, value, 0.0) for name, value in counted.items()}
