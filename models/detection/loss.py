"""FaceBoxes's loss: match anchors to boxes, mine the hard ones, add up their losses.

Matching and suppression each have two forms with one result. XLA gets whole-batch arithmetic on fixed shapes, which it
fuses. TensorFlow's own kernels get a loop over the images that skips padding, which is many times less work.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from ..errors import ModelError
from ..layers.xla import under_xla
from .boxes import LossSums, decode, encode, iou, share_covered

MATCH_IOU = 0.35
IGNORED_SHARE = 0.5  # Of an anchor, inside an ignored box.
BACKGROUND, IGNORED = -1, -2
CANDIDATES_PER_HARD_EXAMPLE = 2  # Suppression sees the 2 × num_hard_examples hardest anchors, not all of them.
WORD = 64
BITS = np.int64(1) << np.arange(WORD, dtype=np.int64)


@dataclass(frozen=True)
class LossOptions:
    """The loss's weights and its mining of hard examples, under the names of FaceBoxes's `config.json`."""

    localization_loss_weight: float = 1.0
    classification_loss_weight: float = 1.0
    loss_to_use: str = "classification"  # What ranks anchors for mining; or "both".
    loc_loss_weight: float = 0.0  # This weight and the next only rank.
    cls_loss_weight: float = 1.0
    num_hard_examples: int = 500
    nms_threshold: float = 0.99
    max_negatives_per_positive: float = 3.0
    min_negatives_per_image: int = 30

    def __post_init__(self) -> None:
        if self.loss_to_use not in ("classification", "both"):
            raise ModelError(f"loss_to_use is '{self.loss_to_use}'. Use 'classification' or 'both'.")
        if self.num_hard_examples < 1:
            raise ModelError(f"num_hard_examples is {self.num_hard_examples}. Use 1 or more.")
        if not 0 <= self.nms_threshold <= 1:
            raise ModelError(f"nms_threshold is {self.nms_threshold}. Use an IoU from 0 to 1.")


def match(anchors: tf.Tensor, boxes: tf.Tensor, valid: tf.Tensor, ignored: tf.Tensor | None = None) -> tf.Tensor:
    """Returns the index of each anchor's box among the padded [B, M, 4], or BACKGROUND, as [B, A] int32.

    `ignored` marks boxes that are not `valid` ones. An anchor that would be background is IGNORED if it lies inside
    one of them, or would match it.
    """
    matched = _over_images(_match, anchors, boxes, valid)
    if ignored is None:
        return matched
    excused = _over_images(_near_any, anchors, boxes, ignored)
    return tf.where((matched == BACKGROUND) & (excused > 0), IGNORED, matched)


def _over_images(
    compare: Callable[[tf.Tensor, tf.Tensor], tf.Tensor], anchors: tf.Tensor, boxes: tf.Tensor, valid: tf.Tensor
) -> tf.Tensor:
    # Padding becomes empty boxes, which match nothing. One more is added, so that M is never 0.
    valid = tf.cast(valid, tf.bool)
    boxes = tf.where(valid[..., None], tf.cast(boxes, tf.float32), 0.0)
    boxes, valid = tf.pad(boxes, [[0, 0], [0, 1], [0, 0]]), tf.pad(valid, [[0, 0], [0, 1]])
    if under_xla():
        return compare(anchors, boxes)

    def match_image(arguments: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        image_boxes, count = arguments
        return compare(anchors, image_boxes[:count])

    positions = tf.range(1, tf.shape(valid)[1] + 1)
    counts = tf.reduce_max(tf.where(valid, positions, 1), axis=1)
    return _each_on_the_host(match_image, (boxes, counts), tf.TensorSpec(anchors.shape[:1], tf.int32))


def detection_loss(
    outputs: tf.Tensor,
    anchors: tf.Tensor,
    boxes: tf.Tensor,
    labels: tf.Tensor,
    valid: tf.Tensor,
    options: LossOptions,
    ignored: tf.Tensor | None = None,
) -> LossSums:
    """Scores [B, A, 4 + 1 + classes] outputs against padded [B, M, 4] boxes. `labels` count object classes from 0.

    Anchors in the `ignored` boxes, which are not among the `valid` ones, add nothing.
    """
    outputs = tf.cast(outputs, tf.float32)
    matched = match(anchors, boxes, valid, ignored)
    counted, matched = matched != IGNORED, tf.maximum(matched, BACKGROUND)
    # Row 0 is the background's, so that `matched + 1` indexes both tables.
    box_table = tf.pad(tf.cast(boxes, tf.float32), [[0, 0], [1, 0], [0, 0]])
    class_table = tf.pad(tf.cast(labels, tf.int32) + 1, [[0, 0], [1, 0]])

    def localization(outputs: tf.Tensor, anchors: tf.Tensor, matched: tf.Tensor) -> tf.Tensor:
        targets = encode(tf.gather(box_table, matched + 1, batch_dims=1), anchors)
        error = tf.abs(tf.where(matched[..., None] != BACKGROUND, outputs[..., :4] - targets, 0.0))
        quadratic = tf.minimum(error, 1.0)
        return tf.reduce_sum(0.5 * tf.square(quadratic) + error - quadratic, axis=-1)

    def classification(outputs: tf.Tensor, matched: tf.Tensor) -> tf.Tensor:
        classes = tf.gather(class_table, matched + 1, batch_dims=1)
        # As rows: with more axes, the op checks shapes that are not static on the device, and waits for the answer.
        logits = tf.reshape(outputs[..., 4:], [-1, outputs.shape[-1] - 4])
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.reshape(classes, [-1]), logits)
        return tf.ensure_shape(tf.reshape(losses, tf.shape(classes)), classes.shape)

    # Ranking needs no gradient, so only the hardest anchors are scored on the tape.
    fixed = tf.stop_gradient(outputs)
    hardness = options.cls_loss_weight * classification(fixed, matched)
    if options.loss_to_use == "both":
        hardness += options.loc_loss_weight * localization(fixed, anchors, matched)
    hardest = _hardest(tf.where(counted, hardness, -np.inf), CANDIDATES_PER_HARD_EXAMPLE * options.num_hard_examples)
    hard_outputs, hard_matched = tf.gather(outputs, hardest, batch_dims=1), tf.gather(matched, hardest, batch_dims=1)
    hard_anchors = tf.gather(anchors, hardest)
    kept = _mine(decode(tf.stop_gradient(hard_outputs[..., :4]), hard_anchors), hard_matched != BACKGROUND, options)
    kept *= tf.cast(tf.gather(counted, hardest, batch_dims=1), tf.float32)

    box_loss = tf.reduce_sum(kept * localization(hard_outputs, hard_anchors, hard_matched), axis=1)
    class_loss = tf.reduce_sum(kept * classification(hard_outputs, hard_matched), axis=1)
    loss = options.localization_loss_weight * box_loss + options.classification_loss_weight * class_loss
    return LossSums(loss, tf.reduce_sum(tf.cast(matched != BACKGROUND, tf.float32), axis=1))


def _match(anchors: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    """Matches [..., M, 4] boxes. An anchor takes its best box; then each box claims its best anchor, lowest first."""
    overlap = iou(boxes, anchors)
    num_boxes, num_anchors = tf.shape(boxes)[-2], tf.shape(anchors)[0]
    indices = tf.range(num_boxes)[:, None]

    def first_box(chosen: tf.Tensor) -> tf.Tensor:
        return tf.reduce_min(tf.where(chosen, indices, num_boxes), axis=-2)

    best = tf.reduce_max(overlap, axis=-2)
    taken = tf.where(best >= MATCH_IOU, first_box(overlap == best[..., None, :]), BACKGROUND)
    wanted = tf.where(tf.reduce_max(overlap, axis=-1) > 0, tf.argmax(overlap, -1, output_type=tf.int32), -1)
    claimant = first_box(wanted[..., None] == tf.range(num_anchors))
    return tf.where(claimant < num_boxes, claimant, taken)


def _near_any(anchors: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    near = (share_covered(boxes, anchors) >= IGNORED_SHARE) | (iou(boxes, anchors) >= MATCH_IOU)
    return tf.cast(tf.reduce_any(near, axis=-2), tf.int32)


def _hardest(hardness: tf.Tensor, count: int) -> tf.Tensor:
    available = hardness.shape[1]
    count = tf.minimum(count, tf.shape(hardness)[1]) if available is None else min(count, available)
    # NaN ranks first, so that an overflow reaches the loss and the step is skipped.
    return tf.math.top_k(tf.where(tf.math.is_nan(hardness), float("inf"), hardness), count).indices


def _mine(boxes: tf.Tensor, positive: tf.Tensor, options: LossOptions) -> tf.Tensor:
    """Returns a weight of 0 or 1 for each candidate. They come sorted, hardest first."""
    suppress = _survivors_by_matrix if under_xla() else _survivors_by_kernel
    survivors = suppress(boxes, options.nms_threshold, options.num_hard_examples)
    positives = survivors * tf.cast(positive, tf.float32)
    negatives = survivors - positives
    allowed = tf.floor(options.max_negatives_per_positive * tf.reduce_sum(positives, axis=1, keepdims=True))
    allowed = tf.maximum(allowed, float(options.min_negatives_per_image))
    return positives + tf.where(tf.cumsum(negatives, axis=1) <= allowed, negatives, 0.0)


def _survivors_by_kernel(boxes: tf.Tensor, threshold: float, limit: int) -> tf.Tensor:
    count = tf.shape(boxes)[1]
    ranks = tf.cast(tf.range(count, 0, -1), tf.float32)

    def survivors(image_boxes: tf.Tensor) -> tf.Tensor:
        chosen = tf.image.non_max_suppression(image_boxes, ranks, limit, threshold)
        return tf.scatter_nd(chosen[:, None], tf.ones_like(chosen, tf.float32), [count])

    return _each_on_the_host(survivors, boxes, tf.TensorSpec(boxes.shape[1:2], tf.float32))


def _each_on_the_host(function: Callable[[Any], tf.Tensor], rows: Any, result: tf.TensorSpec) -> tf.Tensor:
    """Maps over the rows on the CPU. On a GPU, shapes that depend on the data would make the host wait each round."""
    with tf.device("CPU:0"):
        return tf.map_fn(function, tf.nest.map_structure(tf.identity, rows), fn_output_signature=result)


def _survivors_by_matrix(boxes: tf.Tensor, threshold: float, limit: int) -> tf.Tensor:
    """Returns 1 for each box that greedy suppression keeps. It decides a word of 64 candidates at a time.

    The number of rounds is fixed: a loop that ends when nothing changes would make the host wait in each.
    """
    count = tf.shape(boxes)[1]
    words = (count + WORD - 1) // WORD
    padded = tf.pad(boxes, [[0, 0], [0, words * WORD - count], [0, 0]])
    order = tf.range(words * WORD)
    beats = (iou(padded, padded) > threshold) & (order[None, :] < order[:, None])
    rivals = _as_bits(tf.reshape(beats, [-1, words, WORD, words, WORD]))  # Of each candidate, by word.

    def decide_word(word: tf.Tensor, alive: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        own_rivals = tf.gather(rivals, word, axis=1)
        beaten = _as_bits(tf.reduce_any(own_rivals & alive[:, None, :] != 0, axis=2))
        survivors = ~beaten
        for bit, near_rivals in zip(BITS, tf.unstack(tf.gather(own_rivals, word, axis=2), WORD, axis=1), strict=True):
            survivors = tf.where(near_rivals & survivors != 0, survivors & ~bit, survivors)
        return word + 1, tf.where(tf.range(words) == word, survivors[:, None], alive)

    start = (0, tf.zeros_like(rivals[:, :, 0, 0]))
    alive = tf.while_loop(lambda word, _: word < words, decide_word, start)[1]
    survivors = tf.reshape(tf.cast(alive[..., None] & BITS != 0, tf.float32), [-1, words * WORD])[:, :count]
    return tf.where(tf.cumsum(survivors, axis=1) <= limit, survivors, 0.0)


def _as_bits(flags: tf.Tensor) -> tf.Tensor:
    """Packs bool [..., WORD] into int64 [...]."""
    return tf.reduce_sum(tf.cast(flags, tf.int64) * BITS, axis=-1)
