"""From a detector's outputs to its detections, in ops that TFLite and ONNX both have."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..layers.xla import under_xla
from .boxes import decode, iou


class Detections(NamedTuple):
    """A batch's detections, best first, and padded with zeros after the first `num_boxes` of each image."""

    boxes: tf.Tensor  # [B, K, 4] float32, normalised (ymin, xmin, ymax, xmax)
    scores: tf.Tensor  # [B, K] float32
    labels: tf.Tensor  # [B, K] int32, object classes counted from 0
    num_boxes: tf.Tensor  # [B] int32


def detect(
    outputs: tf.Tensor, anchors: tf.Tensor, *, score_threshold: float, iou_threshold: float, max_boxes: int
) -> Detections:
    """Decodes FaceBoxes's outputs, and suppresses greedily within each class.

    Keep it out of XLA, whose version of the op compares every pair of anchors.
    """
    outputs = tf.cast(outputs, tf.float32)
    boxes, scores = decode(outputs[..., :4], anchors), tf.nn.softmax(outputs[..., 4:])[..., 1:]
    return _image_by_image(boxes, scores, score_threshold, iou_threshold, max_boxes)


def suppress(
    boxes: tf.Tensor, scores: tf.Tensor, *, score_threshold: float, iou_threshold: float, max_boxes: int
) -> Detections:
    """Suppresses greedily within each class, for [B, A, 4] boxes in the unit square and [B, A, classes] scores."""
    return (_in_rounds if under_xla() else _image_by_image)(boxes, scores, score_threshold, iou_threshold, max_boxes)


def _in_rounds(
    boxes: tf.Tensor, scores: tf.Tensor, score_threshold: float, iou_threshold: float, max_boxes: int
) -> Detections:
    """Suppresses under XLA: each round takes each image's best box. Their number is fixed, so the host never waits."""
    batch, anchors, classes = scores.shape
    places, slots = tf.reshape(tf.range(anchors * classes), [anchors, classes]), tf.range(max_boxes)

    def take_best(slot: tf.Tensor, left: tf.Tensor, chosen: tf.Tensor) -> tuple[tf.Tensor, ...]:
        flat = tf.reshape(left, [batch, -1])
        best = tf.argmax(flat, 1, tf.int32)[:, None]
        overlapped = iou(boxes, tf.gather(boxes, best // classes, batch_dims=1)) > iou_threshold
        struck = (overlapped & (places % classes == best[..., None] % classes)) | (places == best[..., None])
        is_real = tf.reduce_max(flat, 1, keepdims=True) >= score_threshold
        return slot + 1, tf.where(struck, -1.0, left), tf.where(is_real & (slots == slot), best, chosen)

    start = (0, scores, tf.fill([batch, max_boxes], -1))
    chosen = tf.while_loop(lambda slot, *_: slot < max_boxes, take_best, start)[2]
    real, chosen = chosen >= 0, tf.maximum(chosen, 0)
    return Detections(
        boxes=tf.where(real[..., None], tf.gather(boxes, chosen // classes, batch_dims=1), 0.0),
        scores=tf.where(real, tf.gather(tf.reshape(scores, [batch, -1]), chosen, batch_dims=1), 0.0),
        labels=chosen % classes,
        num_boxes=tf.reduce_sum(tf.cast(real, tf.int32), 1),
    )


def _image_by_image(
    boxes: tf.Tensor, scores: tf.Tensor, score_threshold: float, iou_threshold: float, max_boxes: int
) -> Detections:
    known_batch = scores.shape[0]

    def detect_image(index: int | tf.Tensor) -> Detections:
        found = _suppress(tf.gather(boxes, index), tf.gather(scores, index), score_threshold, iou_threshold, max_boxes)
        return Detections(*(tf.expand_dims(field, 0) for field in found))

    first = detect_image(0)
    if known_batch == 1:
        return first

    # The results grow by concatenation: `tf.map_fn` needs tensor lists, which TFLite has no built-in ops for.
    def append(index: tf.Tensor, found: Detections) -> tuple[tf.Tensor, Detections]:
        return index + 1, Detections(*(tf.concat(pair, 0) for pair in zip(found, detect_image(index), strict=True)))

    batch = tf.shape(scores)[0]
    growing = Detections(*(tf.TensorShape([None, *field.shape[1:]]) for field in first))
    _, found = tf.while_loop(lambda index, _: index < batch, append, (1, first), (tf.TensorShape([]), growing))
    return Detections(*(tf.reshape(field, [known_batch or -1, *field.shape[1:]]) for field in found))


def _suppress(
    boxes: tf.Tensor, scores: tf.Tensor, score_threshold: float, iou_threshold: float, max_boxes: int
) -> Detections:
    """Suppresses in one image: [A, 4] boxes and [A, classes] scores."""
    num_classes = scores.shape[-1]
    # Each class is moved to a place of its own, so that one pass suppresses within classes only.
    apart = boxes[:, None, :] + 2 * np.arange(num_classes, dtype=np.float32)[:, None]
    scores = tf.reshape(scores, [-1])
    with tf.device("CPU:0"):  # The GPU's kernel compares every pair of boxes, and the host waits for it anyway.
        chosen, count = tf.raw_ops.NonMaxSuppressionV4(
            boxes=tf.reshape(apart, [-1, 4]),
            scores=scores,
            max_output_size=max_boxes,
            iou_threshold=float(iou_threshold),
            score_threshold=np.nextafter(np.float32(score_threshold), np.float32(-1)),  # The op's test is strict.
            pad_to_max_output_size=True,
        )
    count = tf.reshape(count, [])
    real = tf.range(max_boxes) < count
    chosen = tf.where(real, tf.reshape(chosen, [max_boxes]), 0)
    anchor = chosen // num_classes
    weight = tf.cast(real, tf.float32)
    return Detections(
        boxes=tf.gather(boxes, anchor) * weight[:, None],
        scores=tf.gather(scores, chosen) * weight,
        labels=chosen - anchor * num_classes,
        num_boxes=count,
    )
