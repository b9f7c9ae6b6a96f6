"""RandAugment (Cubuk et al., 2020): two of fourteen operations, at magnitude 9 of 30, with torchvision's ranges.

Keras's layer draws from a generator that it keeps, so its result would not be a function of the example's place.
"""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

from .geometry import rotation, to_bytes, warp

STRENGTH = 9 / 30
GREY = 128
Operation = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]  # From uint8 pixels and ±STRENGTH to uint8 pixels.


def rand_augment(image: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """Uses two draws an operation: which one, and which way."""

    def apply(done: tf.Tensor, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        amount = tf.where(draws[2 * done + 1] < 0.5, -STRENGTH, STRENGTH)
        branches = [partial(operation, pixels, amount) for operation in OPERATIONS.values()]
        chosen = tf.cast(draws[2 * done] * len(branches), tf.int32)
        return done + 1, tf.ensure_shape(tf.switch_case(chosen, branches), image.shape)

    return tf.while_loop(lambda done, _: done < draws.shape[0] // 2, apply, (0, image))[1]


def _warp(image: tf.Tensor, matrix: list[tf.Tensor | float]) -> tf.Tensor:
    return warp(image, matrix, tuple(image.shape[:2]), "CONSTANT", GREY)


def _away_from(plain: Callable[[tf.Tensor], tf.Tensor]) -> Operation:
    def enhance(image: tf.Tensor, amount: tf.Tensor) -> tf.Tensor:
        values = tf.cast(image, tf.float32)
        return to_bytes(tf.clip_by_value(values + 0.9 * amount * (values - plain(values)), 0, 255))

    return enhance


def _smoothed(values: tf.Tensor) -> tf.Tensor:
    padded = tf.pad(values, [[1, 1], [1, 1], [0, 0]], "SYMMETRIC")
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    return (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:] + 4 * values) / 13


def _auto_contrast(image: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
    values = tf.cast(image, tf.float32)
    low, high = tf.reduce_min(values, (0, 1)), tf.reduce_max(values, (0, 1))
    return to_bytes(tf.where(high > low, tf.math.divide_no_nan(255 * (values - low), high - low), values))


def _equalize(image: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
    bins = tf.cast(image, tf.int32) + tf.constant([0, 256, 512])
    counts = tf.reshape(tf.math.bincount(tf.reshape(bins, [-1]), minlength=768, maxlength=768), [3, 256])
    below = tf.cumsum(counts, 1, exclusive=True)
    step = tf.reduce_max(tf.where(counts > 0, below, 0), 1, keepdims=True) // 255
    table = tf.where(step > 0, tf.minimum((below + step // 2) // tf.maximum(step, 1), 255), tf.range(256))
    return tf.gather(tf.cast(tf.reshape(table, [-1]), tf.uint8), bins)


OPERATIONS: dict[str, Operation] = {
    "identity": lambda image, _: image,
    "shear_x": lambda image, amount: _warp(image, [1.0, 0.3 * amount, 0.0, 0.0, 1.0, 0.0]),
    "shear_y": lambda image, amount: _warp(image, [1.0, 0.0, 0.0, 0.3 * amount, 1.0, 0.0]),
    "shift_x": lambda image, amount: _warp(image, [1.0, 0.0, 0.45 * amount * image.shape[1], 0.0, 1.0, 0.0]),
    "shift_y": lambda image, amount: _warp(image, [1.0, 0.0, 0.0, 0.0, 1.0, 0.45 * amount * image.shape[0]]),
    "rotate": lambda image, amount: _warp(image, rotation(30 * amount)),
    "brightness": _away_from(tf.zeros_like),
    "colour": _away_from(tf.image.rgb_to_grayscale),
    "contrast": _away_from(lambda values: tf.reduce_mean(tf.image.rgb_to_grayscale(values))),
    "sharpness": _away_from(_smoothed),
    "posterize": lambda image, _: tf.bitwise.bitwise_and(image, 256 - 2 ** round(4 * STRENGTH)),
    "solarize": lambda image, _: tf.where(image < round(255 * (1 - STRENGTH)), image, 255 - image),
    "auto_contrast": _auto_contrast,
    "equalize": _equalize,
}
