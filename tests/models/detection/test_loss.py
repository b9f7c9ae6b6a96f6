"""Matching, mining and the loss against a reference written as plain loops."""

import numpy as np
import pytest
import tensorflow as tf

from tapewright.models.detection.anchors import anchors
from tapewright.models.detection.loss import LossOptions, _survivors_by_matrix, detection_loss, match
from tapewright.models.errors import ModelError

CLASSES = 2


def overlaps(box, others):
    sides = np.maximum(np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]), 0)
    shared = sides.prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - shared
    return shared / np.maximum(union, 1e-20)


def reference_match(grid, boxes, valid):
    matched, best = np.full(len(grid), -1), np.zeros(len(grid))
    for index in np.flatnonzero(valid):
        overlap = overlaps(boxes[index], grid)
        matched[(overlap >= 0.35) & (overlap > best)] = index
        best = np.maximum(best, overlap)
    for index in np.flatnonzero(valid)[::-1]:
        matched[overlaps(boxes[index], grid).argmax()] = index
    return matched


def reference_loss(outputs, grid, boxes, labels, valid, options):
    """One image. Suppression runs over every anchor."""
    matched = reference_match(grid, boxes, valid)
    centres, sizes = (grid[:, :2] + grid[:, 2:]) / 2, grid[:, 2:] - grid[:, :2]
    class_loss, box_loss = np.zeros(len(grid)), np.zeros(len(grid))
    for a, index in enumerate(matched):
        logits = outputs[a, 4:].astype(float)
        class_loss[a] = np.log(np.exp(logits).sum()) - logits[0 if index < 0 else labels[index] + 1]
        if index >= 0:
            low, high = boxes[index, :2], boxes[index, 2:]
            target = [*(10 * ((low + high) / 2 - centres[a]) / sizes[a]), *(5 * np.log((high - low) / sizes[a]))]
            box_loss[a] = sum(e * e / 2 if e < 1 else e - 0.5 for e in np.abs(outputs[a, :4] - target))
    middle, half = centres + outputs[:, :2] / 10 * sizes, np.exp(outputs[:, 2:4] / 5) * sizes / 2
    decoded = np.clip(np.hstack([middle - half, middle + half]), 0, 1)
    rank = options.cls_loss_weight * class_loss + (options.loss_to_use == "both") * options.loc_loss_weight * box_loss
    survivors = []
    for a in np.argsort(-rank):
        if len(survivors) == options.num_hard_examples:
            break
        if not (overlaps(decoded[a], decoded[survivors]) > options.nms_threshold).any():
            survivors.append(a)
    positives, negatives = [a for a in survivors if matched[a] >= 0], [a for a in survivors if matched[a] < 0]
    allowed = max(options.min_negatives_per_image, int(options.max_negatives_per_positive * len(positives)))
    kept = positives + negatives[:allowed]
    box_sum, class_sum = box_loss[kept].sum(), class_loss[kept].sum()
    total = options.localization_loss_weight * box_sum + options.classification_loss_weight * class_sum
    return total, (matched >= 0).sum()


@pytest.fixture(scope="module")
def batch():
    rng = np.random.default_rng(0)
    grid = anchors(256, 256).numpy()
    corners = rng.uniform(0, 0.6, (3, 6, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(0.1, 0.4, (3, 6, 2))], -1).astype("float32")
    valid = np.array([[1, 1, 1, 1, 1, 1], [1, 0, 1, 0, 0, 0], [0, 0, 0, 0, 0, 0]], bool)
    labels = rng.integers(0, CLASSES, (3, 6))
    boxes[~valid], labels[~valid] = np.nan, 99
    return rng.normal(size=(3, len(grid), 5 + CLASSES)).astype("float32"), grid, boxes, labels, valid


def traced(options, mode):
    def run(outputs, *targets):
        with tf.GradientTape() as tape:
            tape.watch(outputs)
            terms = detection_loss(outputs, *targets, options)
        return terms, tape.gradient(terms.loss, outputs)

    shapes = [None, None, 5 + CLASSES], [None, 4], [None, None, 4], [None, None], [None, None]
    dynamic = list(map(tf.TensorSpec, shapes, [tf.float32, tf.float32, tf.float32, tf.int64, tf.bool]))
    return tf.function(run, jit_compile=mode == "xla", input_signature=dynamic if mode == "dynamic" else None)


OTHER = LossOptions(2.0, 0.5, "both", 1.5, 0.7, 300, 0.55, 1.5, 5)


@pytest.mark.parametrize(
    ("options", "mode"),
    [
        (LossOptions(), "graph"),
        pytest.param(LossOptions(), "xla", marks=pytest.mark.slow),
        (OTHER, "dynamic"),
        (OTHER, "xla"),
    ],
)
def test_loss_equals_the_reference_and_padding_gives_no_gradient(batch, options, mode):
    outputs, grid, boxes, labels, valid = batch
    terms, gradient = traced(options, mode)(*map(tf.constant, batch))
    expected = [reference_loss(outputs[i], grid, boxes[i], labels[i], valid[i], options) for i in range(3)]
    np.testing.assert_allclose(np.transpose(terms), expected, rtol=1e-4)
    assert np.isfinite(gradient).all()
    assert np.count_nonzero(np.abs(gradient[2]).sum(axis=-1)) == options.min_negatives_per_image


@pytest.mark.parametrize("xla", [False, True])
def test_small_boxes_claim_an_anchor_and_the_lowest_index_wins_a_clash(xla):
    grid = tf.constant([[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1], [0, 0.5, 0.5, 1]])
    empty, small, larger, exact = [0.7, 0.2, 0.7, 0.2], [0.1, 0.1, 0.2, 0.2], [0, 0, 0.5, 0.4], [0.5, 0.5, 1, 1]
    boxes, valid = tf.constant([[empty, small, larger, exact]]), tf.ones((1, 4), bool)
    assert tf.function(match, jit_compile=xla)(grid, boxes, valid).numpy().tolist() == [[1, 3, -1]]


def test_a_batch_without_boxes_is_all_background(batch):
    outputs, grid, boxes, labels, valid = batch
    terms = detection_loss(outputs, grid, boxes[:, :0], labels[:, :0], valid[:, :0], LossOptions())
    assert terms.matches.numpy().tolist() == [0, 0, 0] and (terms.loss.numpy() > 0).all()
    only_boxes = LossOptions(classification_loss_weight=0)
    assert not detection_loss(outputs, grid, boxes[:, :0], labels[:, :0], valid[:, :0], only_boxes).loss.numpy().any()


def test_an_overflow_reaches_the_loss(batch):
    outputs = batch[0].copy()
    outputs[1, 700] = np.nan
    assert np.isnan(detection_loss(outputs, *batch[1:], LossOptions()).loss).tolist() == [False, True, False]


@pytest.mark.parametrize("wrong", [{"loss_to_use": "boxes"}, {"num_hard_examples": 0}, {"nms_threshold": 2}])
def test_impossible_options_are_refused(wrong):
    with pytest.raises(ModelError, match=next(iter(wrong))):
        LossOptions(**wrong)


def test_compiled_suppression_follows_a_chain_of_any_length():
    """Each box overlaps only its neighbours, so whether the last survives depends on all before it."""
    left = np.arange(150, dtype="float32")[None, :, None] * 0.004
    boxes = np.concatenate([0 * left, left, 0 * left + 1, left + 0.02], -1)
    survivors = tf.function(lambda: _survivors_by_matrix(tf.constant(boxes), 0.5, 70), jit_compile=True)()
    assert np.flatnonzero(survivors[0]).tolist() == list(range(0, 140, 2))


@pytest.mark.parametrize("xla", [False, True])
def test_an_anchor_inside_an_ignored_region_gets_no_gradient(xla):
    grid = anchors(256, 256).numpy()
    boxes = tf.constant([[[0, 0, 1, 0.6], [0.1, 0.1, 0.25, 0.25]]])  # A crowd, and a face within it.
    inside, is_face = grid[:, 3] <= 0.6, match(grid, boxes, tf.constant([[False, True]]))[0].numpy() == 1
    outputs = np.random.default_rng(0).normal(size=(1, len(grid), 6)).astype("float32")
    outputs[0, inside & ~is_face, 5] += 9  # As background, these would be the hardest.
    outputs[0, is_face, 5] -= 9

    @tf.function(jit_compile=xla)
    def moved(outputs, ignored):
        with tf.GradientTape() as tape:
            tape.watch(outputs)
            terms = detection_loss(outputs, grid, boxes, [[0, 0]], [[False, True]], LossOptions(), ignored)
        return tf.reduce_any(tape.gradient(terms.loss, outputs)[0] != 0, -1)

    ignoring, plain = (moved(tf.constant(outputs), tf.constant([[crowd, False]])).numpy() for crowd in (True, False))
    assert plain[inside & ~is_face].any() and not ignoring[inside & ~is_face].any()
    assert ignoring[is_face].all() and ignoring[~inside].sum() >= LossOptions().min_negatives_per_image
