"""`models.detection.nms` for a .keras file, which can hold neither a loop nor TensorFlow's suppression op."""

import math

import keras
import numpy as np
from keras import KerasTensor, ops

from ...models.detection import boxes as coding
from ...models.detection.anchors import SOURCES
from ..serving.preprocessing import as_corners, count, length, padded_places

GONE = -1.0  # The score of a candidate that is too weak, taken or suppressed.


def candidates(
    outputs: KerasTensor, images: KerasTensor, classes: int, multiple: int
) -> tuple[KerasTensor, KerasTensor, KerasTensor]:
    """Returns each anchor's box and scores, and the share of the input that is `images`, and not their padding."""
    rows, columns = (padded_places(images, axis, multiple) for axis in (1, 2))
    padded = as_corners(count(rows), count(columns))
    boxes = _decode(outputs[:, :, :4], ops.clip(_anchors(rows, columns) / padded, 0.0, 1.0))
    scores = keras.layers.Reshape((-1, classes))(ops.softmax(outputs[:, :, 4:])[:, :, 1:])
    return boxes, scores, as_corners(length(images, 1), length(images, 2)) / padded


def suppress(
    boxes: KerasTensor, scores: KerasTensor, *, score_threshold: float, iou_threshold: float, max_boxes: int
) -> dict[str, KerasTensor]:
    """Runs NMS on [batch, anchors, 4] boxes within the unit square, with their [batch, anchors, classes] scores."""
    classes, scores = scores.shape[-1], keras.layers.Reshape((-1,))(scores)
    scores = ops.where(scores >= score_threshold, scores, GONE)
    # Each class is moved to a place of its own, so that one pass suppresses within classes only.
    apart = ops.expand_dims(boxes, 2) + 2 * np.arange(classes, dtype=np.float32)[:, None]
    chosen = _suppress(scores, keras.layers.Reshape((-1, 4))(apart), iou_threshold, max_boxes)

    real = ops.cast(chosen >= 0, "int32")
    chosen, weight = chosen * real, ops.cast(real, "float32")
    found = ops.take_along_axis(boxes, ops.expand_dims(chosen // classes, 2), 1)
    return {
        "boxes": found * ops.expand_dims(weight, 2),
        "scores": ops.maximum(ops.take_along_axis(scores, chosen, 1), 0.0) * weight,
        "labels": chosen % classes,
        "num_boxes": ops.sum(real, 1),
    }


def _anchors(rows: KerasTensor, columns: KerasTensor) -> KerasTensor:
    """Returns the anchors, in pixels, of an image with these rows and columns."""
    along_y, along_x = np.array([[1, 0, 1, 0], [0, 1, 0, 1]], np.float32)
    grids = []
    for source in SOURCES:
        y, x = (ops.cast(places[:: source.stride, ...], "float32") + source.stride / 2 for places in (rows, columns))
        centres = ops.reshape(y, [-1, 1, 1, 1]) * along_y + ops.reshape(x, [1, -1, 1, 1]) * along_x
        grids.append(ops.reshape(centres + source.cell_anchors(), [-1, 4]))
    return ops.concatenate(grids, 0)


def _decode(codes: KerasTensor, anchors: KerasTensor) -> KerasTensor:
    low, high = anchors[:, :2], anchors[:, 2:]
    size = high - low + coding.EPSILON
    centre = 0.5 * (low + high) + codes[:, :, :2] / coding.CENTRE_SCALE * size
    half = 0.5 * ops.exp(codes[:, :, 2:] / coding.SIZE_SCALE) * size
    return ops.clip(ops.concatenate([centre - half, centre + half], -1), 0.0, 1.0)


def _suppress(scores: KerasTensor, boxes: KerasTensor, iou_threshold: float, max_boxes: int) -> KerasTensor:
    """Returns the places of the boxes that are kept, best first, and then -1."""
    areas = (boxes[:, :, 2] - boxes[:, :, 0]) * (boxes[:, :, 3] - boxes[:, :, 1])
    places = ops.cumsum(ops.ones_like(scores, "int32"), 1) - 1
    # A row for each side of the boxes: element-wise ops are slow over a short last axis.
    table = ops.stack([*(boxes[:, :, side] for side in range(4)), areas], 1)
    # Rounds of rounds: Keras walks a model recursively, and one long chain would be too deep.
    side = math.isqrt(max_boxes - 1) + 1
    rounds = _repeated(_repeated(_round(iou_threshold), side), -(-max_boxes // side))
    return rounds([scores, table, places])[1][:, :max_boxes]


def _round_inputs() -> list[KerasTensor]:
    return [keras.Input((None,)), keras.Input((5, None)), keras.Input((None,), dtype="int32")]


def _round(iou_threshold: float) -> keras.Model:
    """Takes each image's best candidate, and strikes out those that it overlaps."""
    scores, table, places = inputs = _round_inputs()
    best = ops.argmax(scores, 1, keepdims=True)
    taken = ops.equal(places, best)
    box = ops.sum(ops.where(ops.expand_dims(taken, 1), table, 0.0), 2, keepdims=True)
    sides = ops.relu(ops.minimum(table[:, 2:4], box[:, 2:4]) - ops.maximum(table[:, :2], box[:, :2]))
    shared = sides[:, 0] * sides[:, 1]
    overlapped = shared > (table[:, 4] + box[:, 4] - shared) * iou_threshold
    remaining = ops.where(ops.logical_or(overlapped, taken), GONE, scores)
    return keras.Model(inputs, [remaining, ops.where(ops.max(scores, 1, keepdims=True) > GONE, best, -1)])


def _repeated(once: keras.Model, times: int) -> keras.Model:
    scores, *fixed = inputs = _round_inputs()
    chosen = []
    for _ in range(times):
        scores, places = once([scores, *fixed])
        chosen.append(places)
    return keras.Model(inputs, [scores, ops.concatenate(chosen, 1)])
