"""Mixup and CutMix inside the compiled step. Neighbours are mixed, so a cut of the batch seldom separates them."""

import numpy as np
import tensorflow as tf

QUANTILES = 1024
MIXING_DRAWS = 4


class Mixer:
    """Mixes each example with the one before it in its group. With both alphas above 0, it gets one or the other."""

    def __init__(self, mixup: float, cutmix: float, group_size: int = 2) -> None:
        self._cut_share = 0.5 if mixup and cutmix else float(bool(cutmix))
        self._mixup, self._cutmix = _beta_quantiles(mixup or 1.0), _beta_quantiles(cutmix or 1.0)
        self._group_size = group_size

    def __call__(self, images: tf.Tensor, targets: tf.Tensor, numbers: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Mixes float images and their shares of each class, by `MIXING_DRAWS` uniform numbers an example."""
        _, height, width, _ = images.shape
        kind, amount, y, x = tf.unstack(numbers, axis=1)
        quantile = tf.cast(amount * QUANTILES, tf.int32)
        side = tf.sqrt(tf.gather(self._cutmix, quantile))
        patch = _band(y, side, height)[:, :, None] * _band(x, side, width)[:, None, :]
        blend = tf.gather(self._mixup, quantile)[:, None, None]
        other = tf.where((kind < self._cut_share)[:, None, None], patch, blend)
        share = tf.reduce_mean(other, (1, 2))[:, None]  # Of the patch as it fell, which the edge may have cut.
        mixed = images + other[..., None] * (self._previous(images) - images)
        return mixed, targets + share * (self._previous(targets) - targets)

    def _previous(self, rows: tf.Tensor) -> tf.Tensor:
        groups = tf.reshape(rows, [-1, self._group_size, *rows.shape[1:]])
        return tf.reshape(tf.concat([groups[:, -1:], groups[:, :-1]], 1), rows.shape)


def smallest_group(examples: int) -> int:
    """Returns the smallest groups of two or more that so many examples divide into: pairs, if they are even."""
    return next((size for size in range(2, examples) if examples % size == 0), examples)


def _band(centre: tf.Tensor, extent: tf.Tensor, length: int) -> tf.Tensor:
    places = (tf.range(length, dtype=tf.float32) + 0.5) / length
    return tf.cast(tf.abs(places - centre[:, None]) < extent[:, None] / 2, tf.float32)


def _beta_quantiles(alpha: float) -> np.ndarray:
    """Returns quantiles of Beta(alpha, alpha). Sampling by rejection would make the step wait for the host."""
    grid = 1 / (1 + np.exp(-np.linspace(-30, 30, 4001)))
    with tf.device("CPU:0"):
        below = tf.math.betainc(np.float64(alpha), np.float64(alpha), grid).numpy()
    return np.interp((np.arange(QUANTILES) + 0.5) / QUANTILES, below, grid).astype(np.float32)
