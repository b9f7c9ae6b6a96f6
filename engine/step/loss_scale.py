"""The dynamic loss scale that keeps float16 gradients in range."""

import tensorflow as tf

INITIAL = 2.0**15
FLOOR = 1.0
CEILING = 2.0**24
GROWTH_INTERVAL = 2000


class LossScale:
    """Halves on an overflow and doubles after a run of good steps. It stays at 1 unless it is `dynamic`."""

    def __init__(self, dynamic: bool) -> None:
        self.dynamic = dynamic
        self.scale = tf.Variable(INITIAL if dynamic else FLOOR, trainable=False)
        self.good_steps = tf.Variable(0, dtype=tf.int64, trainable=False)

    def at_floor(self) -> tf.Tensor:
        """Whether an overflow now is the model's fault and not the scale's."""
        return self.scale <= FLOOR

    def adjust(self, finite: tf.Tensor) -> None:
        if not self.dynamic:
            return
        good_steps = (self.good_steps + 1) * tf.cast(finite, tf.int64)
        grow = good_steps >= GROWTH_INTERVAL
        factor = tf.where(finite, tf.where(grow, 2.0, 1.0), 0.5)
        self.scale.assign(tf.clip_by_value(self.scale * factor, FLOOR, CEILING))
        self.good_steps.assign(good_steps * tf.cast(~grow, tf.int64))
