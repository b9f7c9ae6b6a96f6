"""Mixup and CutMix within one part, inside the compiled step. Each example is mixed with the one before it."""

import numpy as np
import tensorflow as tf

QUANTILES = 1024


class Mixer:
    """With both alphas above 0, each example gets one or the other."""

    def __init__(self, mixup: float, cutmix: float) -> None:
        self._cut_share = 0.5 if mixup and cutmix else float(bool(cutmix))
        self._mixup, self._cutmix = _beta_quantiles(mixup or 1.0), _beta_quantiles(cutmix or 1.0)

    def __call__(self, images: tf.Tensor, targets: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Float images, and targets with a share for each class."""
        count, height, width, _ = images.shape
        kind, amount, y, x = tf.unstack(tf.random.stateless_uniform([4, count], seed, alg="philox"))
        quantile = tf.cast(amount * QUANTILES, tf.int32)
        side = tf.sqrt(tf.gather(self._cutmix, quantile))
        patch = _band(y, side, height)[:, :, None] * _band(x, side, width)[:, None, :]
        blend = tf.gather(self._mixup, quantile)[:, None, None]
        other = tf.where((kind < self._cut_share)[:, None, None], patch, blend)
        share = tf.reduce_mean(other, (1, 2))[:, None]  # Of the patch as it fell, which the edge may have cut.
        return images + other[..., None] * (_previous(images) - images), targets + share * (
            _previous(targets) - targets
        )


def _previous(rows: tf.Tensor) -> tf.Tensor:
    return tf.concat([rows[-1:], rows[:-1]], 0)


def _band(centre: tf.Tensor, extent: tf.Tensor, length: int) -> tf.Tensor:
    places = (tf.range(length, dtype=tf.float32) + 0.5) / length
    return tf.cast(tf.abs(places - centre[:, None]) < extent[:, None] / 2, tf.float32)


def _beta_quantiles(alpha: float) -> np.ndarray:
    """A table, because sampling by rejection would put a loop, and so a wait for the host, into the step."""
    grid = 1 / (1 + np.exp(-np.linspace(-30, 30, 4001)))
    with tf.device("CPU:0"):
        below = tf.math.betainc(np.float64(alpha), np.float64(alpha), grid).numpy()
    return np.interp((np.arange(QUANTILES) + 0.5) / QUANTILES, below, grid).astype(np.float32)
