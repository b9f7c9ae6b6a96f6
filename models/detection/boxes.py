"""Overlap and coding of boxes. A box is (ymin, xmin, ymax, xmax); leading dimensions broadcast."""

from typing import NamedTuple

import tensorflow as tf

CENTRE_SCALE, SIZE_SCALE = 10.0, 5.0
EPSILON = 1e-8  # Added to each size, so that an empty box has finite codes.


class LossSums(NamedTuple):
    """What a detector's loss gives: float32 sums, one for each image. Divide by the whole batch's matches."""

    loss: tf.Tensor
    matches: tf.Tensor  # The anchors or points that have a box.


def iou(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Returns the IoU of every pair: [..., N, 4] and [..., M, 4] give [..., N, M]. Empty boxes score 0."""
    intersection, area, area2 = _intersection_and_areas(first, second)
    return intersection / tf.maximum(area + area2 - intersection, 1e-20)


def share_covered(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Returns for every pair the share of the second box that lies inside the first."""
    intersection, _, area2 = _intersection_and_areas(first, second)
    return intersection / tf.maximum(area2, 1e-20)


def _intersection_and_areas(first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    top, left, bottom, right = (side[..., :, None] for side in tf.unstack(first, 4, axis=-1))
    top2, left2, bottom2, right2 = (side[..., None, :] for side in tf.unstack(second, 4, axis=-1))
    height = tf.nn.relu(tf.minimum(bottom, bottom2) - tf.maximum(top, top2))
    width = tf.nn.relu(tf.minimum(right, right2) - tf.maximum(left, left2))
    return height * width, (bottom - top) * (right - left), (bottom2 - top2) * (right2 - left2)


def encode(boxes: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
    """Returns the codes (10·Δcy/ha, 10·Δcx/wa, 5·ln(h/ha), 5·ln(w/wa)) of each box against its anchor."""
    (centre, size), (anchor_centre, anchor_size) = _centre_and_size(boxes), _centre_and_size(anchors)
    shift = CENTRE_SCALE * (centre - anchor_centre) / anchor_size
    return tf.concat([shift, SIZE_SCALE * tf.math.log(size / anchor_size)], axis=-1)


def decode(codes: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
    """Returns the boxes that `encode` gave these codes for, clipped to [0, 1]."""
    anchor_centre, anchor_size = _centre_and_size(anchors)
    shift, log_size = tf.split(codes, 2, axis=-1)
    centre = anchor_centre + shift / CENTRE_SCALE * anchor_size
    half = 0.5 * tf.exp(log_size / SIZE_SCALE) * anchor_size
    return tf.clip_by_value(tf.concat([centre - half, centre + half], axis=-1), 0.0, 1.0)


def _centre_and_size(boxes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    low, high = tf.split(boxes, 2, axis=-1)
    return 0.5 * (low + high), high - low + EPSILON
