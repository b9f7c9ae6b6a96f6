"""The dense detector's loss. Which point learns which box follows from the boxes alone, never from the outputs.

All shapes are fixed, nothing loops, and no table has a cell for each pair of a point and a box, so crowds cost little.
Whole numbers are floats or int64, because TensorFlow keeps int32 on the host.
"""

import numpy as np
import tensorflow as tf

from .boxes import LossSums
from .dense import Grid

NEIGHBOURS = np.indices((3, 3), np.float32).reshape(2, -1).T - 1  # The cells around the one with a box's centre.
SIDES = (4.0, 10.0)  # The longer sides that a level learns, in strides. Ranges overlap, and the outer ones are open.
BOX_WEIGHT, BACKGROUND_WEIGHT = 2.0, 0.75
NO_BOX, FAR = -1, 1e6


def assign(grid: Grid, boxes: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
    """Returns the index of each point's box among the padded [B, M, 4], or NO_BOX, as [B, points] int64.

    On each level that suits its size, a box claims the cell with its centre, and the neighbours whose points lie inside
    it. A point with several claims goes to the nearest centre.
    """
    (batch, most), points = valid.shape, sum(grid.counts)
    strides = np.array(grid.strides, np.float32)[:, None]
    shapes = np.array(grid.shapes, np.float32)[:, None]
    # The axes are image, box, level, neighbour and side.
    low, high = (corner[:, :, None, None] / strides[:, None] for corner in tf.split(boxes, 2, -1))
    centre, sides = (low + high) / 2, high - low
    cells = tf.minimum(tf.floor(centre), shapes - 1) + NEIGHBOURS
    away = tf.abs(cells + 0.5 - centre)
    inside = tf.reduce_all(((away < sides / 2) | (NEIGHBOURS == 0)) & (cells >= 0) & (cells < shapes), -1)
    longer = tf.reduce_max(sides, -1)
    suits = ((longer >= SIDES[0]) | (strides == strides[0])) & ((longer < SIDES[1]) | (strides == strides[-1]))
    claims = inside & suits & valid[:, :, None, None]

    within_level = tf.where(claims, cells[..., 0] * shapes[..., 1] + cells[..., 1], 0.0)
    firsts = np.arange(batch)[:, None] * points + np.cumsum([0, *grid.counts[:-1]])
    places = tf.cast(within_level, tf.int64) + firsts.astype(np.int64)[:, None, :, None]
    # Of two boxes around one centre, the smaller would have no other points.
    distance = tf.where(claims, tf.reduce_sum(away, -1) + 1e-3 * longer, FAR)
    nearest = tf.math.unsorted_segment_min(distance, places, batch * points)
    numbers = np.arange(most, dtype=np.float32)[:, None, None]
    winners = tf.where(claims & (distance == tf.gather(nearest, places)), numbers, FAR)
    chosen = tf.reshape(tf.math.unsorted_segment_min(winners, places, batch * points), [batch, points])
    return tf.cast(tf.where(chosen < FAR, chosen, float(NO_BOX)), tf.int64)


def covered(grid: Grid, boxes: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
    """Returns [B, points] bool: whether a point lies in a `chosen` box, or its cell has the centre of one."""

    def spanned(axis: int, cells: int, stride: int) -> tf.Tensor:
        low, high = boxes[:, :, axis, None] / stride, boxes[:, :, axis + 2, None] / stride
        away = tf.abs((low + high) / 2 - (np.arange(cells, dtype=np.float32) + 0.5))
        return tf.cast((away <= tf.maximum(high - low, 1.0) / 2) & chosen[:, :, None], tf.float32)

    counts = [
        tf.matmul(spanned(0, rows, stride), spanned(1, columns, stride), transpose_a=True)
        for (rows, columns), stride in zip(grid.shapes, grid.strides, strict=True)
    ]
    return tf.concat([tf.reshape(level, [boxes.shape[0], -1]) for level in counts], 1) > 0


def dense_loss(
    outputs: tf.Tensor, grid: Grid, boxes: tf.Tensor, labels: tf.Tensor, valid: tf.Tensor, ignored: tf.Tensor
) -> LossSums:
    """Scores [B, points, 4 + classes] outputs against padded [B, M, 4] boxes in pixels.

    A point with a box learns it by generalised IoU, and learns its IoU as its class's score, so that the best-placed
    box wins suppression. All other scores learn 0, under a focal weight, as in VarifocalNet. Points in the `ignored`
    boxes, which are not among the `valid` ones, add nothing unless they have a box.
    """
    matched = assign(grid, boxes, valid)
    positive = tf.cast(matched >= 0, tf.float32)
    rows = tf.maximum(matched, 0) + np.arange(valid.shape[0], dtype=np.int64)[:, None] * valid.shape[1]
    table = tf.concat([boxes, tf.cast(labels, tf.float32)[..., None]], -1)
    wanted, label = tf.split(tf.gather(tf.reshape(table, [-1, 5]), rows), [4, 1], -1)
    overlap, generalised = _overlaps(grid.boxes(outputs), wanted)

    logits = outputs[:, :, 4:]
    own = tf.cast(label == np.arange(logits.shape[-1], dtype=np.float32), tf.float32) * positive[..., None]
    entropy = tf.nn.softplus(logits) - logits * own * tf.stop_gradient(overlap)[..., None]
    weight = own + (1 - own) * BACKGROUND_WEIGHT * tf.square(tf.sigmoid(logits))
    counted = tf.where(covered(grid, boxes, ignored), positive, 1.0)
    loss = counted * tf.reduce_sum(weight * entropy, -1) + BOX_WEIGHT * positive * (1 - generalised)
    return LossSums(tf.reduce_sum(loss, 1), tf.reduce_sum(positive, 1))


def _overlaps(first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the IoU and the generalised IoU of each pair."""

    def area(low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
        height, width = tf.unstack(tf.nn.relu(high - low), axis=-1)
        return height * width

    (low, high), (low2, high2) = tf.split(first, 2, -1), tf.split(second, 2, -1)
    shared = area(tf.maximum(low, low2), tf.minimum(high, high2))
    union = area(low, high) + area(low2, high2) - shared + 1e-6
    hull = area(tf.minimum(low, low2), tf.maximum(high, high2)) + 1e-6
    return shared / union, shared / union - 1 + union / hull
