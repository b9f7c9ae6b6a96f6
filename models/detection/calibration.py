"""The 45 ways in which a window can be off a face. Faces and windows are [..., 4] as (x, y, width, height)."""

import numpy as np
import tensorflow as tf

SCALES = (0.83, 0.91, 1.0, 1.10, 1.21)
SHIFTS = (-0.17, 0.0, 0.17)
PATTERNS = np.array([(s, dx, dy) for dx in SHIFTS for dy in SHIFTS for s in SCALES], np.float32)  # A row a label.
IDENTITY = 22


def window_for(face: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
    """Returns the window that the label's pattern corrects to the face. It is not rounded to whole pixels."""
    corner, size = tf.split(tf.cast(face, tf.float32), 2, axis=-1)
    scale, shift = tf.split(tf.gather(PATTERNS, label), [1, 2], axis=-1)
    return tf.concat([corner - shift * size / scale, size / scale], axis=-1)


def correct(window: tf.Tensor, pattern: tf.Tensor) -> tf.Tensor:
    """Applies [..., 3] patterns (s, dx, dy): the exact inverse of `window_for`."""
    corner, size = tf.split(tf.cast(window, tf.float32), 2, axis=-1)
    scale, shift = tf.split(tf.cast(pattern, tf.float32), [1, 2], axis=-1)
    return tf.concat([corner + shift * size, size * scale], axis=-1)


def mean_pattern(probabilities: tf.Tensor, threshold: float) -> tf.Tensor:
    """Returns the mean of the patterns whose probability is above the threshold, or the identity if none is."""
    chosen = tf.cast(tf.greater(probabilities, threshold), tf.float32)[..., None]
    total = tf.reduce_sum(chosen * (PATTERNS - PATTERNS[IDENTITY]), axis=-2)
    return total / tf.maximum(tf.reduce_sum(chosen, axis=-2), 1.0) + PATTERNS[IDENTITY]
