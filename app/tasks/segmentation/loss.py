"""The loss of masks: a cross-entropy that weighs rare classes more, plus each image's soft Dice loss."""

import numpy as np
import tensorflow as tf

from ...engine import Terms

RAREST_SHARE = 1e-3  # A rarer class weighs no more than this one: a few stray pixels must not rule the loss.


def class_weights(pixels: np.ndarray, power: float) -> np.ndarray:
    """Returns each class's share of the pixels to the power of `-power`, scaled so that the mean pixel weighs 1."""
    shares = pixels / max(1, pixels.sum())
    weights = np.maximum(shares, RAREST_SHARE) ** -power
    return (weights / (weights @ shares or 1)).astype(np.float32)


def prior_logits(pixels: np.ndarray, power: float) -> np.ndarray:
    """Returns the logits that suit the weighted cross-entropy best while nothing is known of a pixel."""
    logits = (1 - power) * np.log(np.maximum(pixels / max(1, pixels.sum()), RAREST_SHARE))
    return (logits - logits.mean()).astype(np.float32)


def mask_loss(logits: tf.Tensor, masks: tf.Tensor, weights: np.ndarray, dice: float) -> Terms:
    """Returns the terms of logits [batch, h, w, classes], enlarged to masks [batch, height, width] of class positions.

    Any other value in a mask is not learned. An image weighs as much as its pixels do together, so the loss is a mean
    over the whole batch's pixels, however that is cut. Its Dice loss is the mean over the classes that it shows.
    """
    batch, height, width = masks.shape
    # With the classes first, the sums over them run along whole rows.
    planes = tf.reshape(_enlarged(tf.transpose(logits, [0, 3, 1, 2]), height, width), [batch, len(weights), -1])
    labels = tf.reshape(tf.cast(masks, tf.float32), [batch, 1, -1])
    truth = tf.cast(tf.equal(labels, np.arange(len(weights), dtype=np.float32)[:, None]), tf.float32)
    scored, true_pixels = tf.reduce_sum(truth, 1, keepdims=True), tf.reduce_sum(truth, 2)

    planes -= tf.stop_gradient(tf.reduce_max(planes, 1, keepdims=True))
    odds = tf.exp(planes)
    total = tf.reduce_sum(odds, 1, keepdims=True)
    surprise = tf.math.log(total) - tf.reduce_sum(planes * truth, 1, keepdims=True)
    weight = tf.reduce_sum(true_pixels * weights, 1)
    loss = tf.reduce_sum(_sums(truth, surprise) * weights, 1)
    if dice:
        overlap, predicted = _sums(truth, tf.exp(-surprise)), _sums(odds, scored / total)
        shown = tf.minimum(true_pixels, 1)
        missed = shown * (1 - (2 * overlap + 1) / (predicted + true_pixels + 1))
        loss += dice * weight * tf.reduce_sum(missed, 1) / tf.maximum(tf.reduce_sum(shown, 1), 1)
    return Terms(loss, weight)


def _sums(planes: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
    """Returns [batch, classes]: the sums of planes [batch, classes, pixels] times factors [batch, 1, pixels]."""
    return tf.reduce_sum(planes * factors, 2)


def _enlarged(planes: tf.Tensor, height: int, width: int) -> tf.Tensor:
    """Resizes the last two axes bilinearly, by two products: XLA has no gradient for TensorFlow's own resize."""
    *_, rows, columns = planes.shape
    wide = tf.reshape(planes, [-1, columns]) @ _interpolation(columns, width).T
    return tf.matmul(_interpolation(rows, height), tf.reshape(wide, [-1, rows, width]))


def _interpolation(old: int, new: int) -> np.ndarray:
    """Returns [new, old]: each old pixel's share of each new one."""
    places = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
    return np.maximum(0, 1 - np.abs(places[:, None] - np.arange(old))).astype(np.float32)
