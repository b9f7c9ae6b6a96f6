import itertools

import numpy as np
import pytest
import tensorflow as tf

from tapewright.models.catalog import describe
from tapewright.models.detection.dense import Grid
from tapewright.models.detection.dense_loss import NO_BOX, assign, dense_loss
from tapewright.models.detection.nms import suppress
from tapewright.models.networks.pyramid import pyramid_detector

GRID, CLASSES = Grid((60, 100), (4, 8, 16)), 3
POINTS = [
    (stride, row, column)
    for stride in GRID.strides
    for row, column in itertools.product(range(-(-60 // stride)), range(-(-100 // stride)))
]


def random_boxes(seed, shape):
    """From a fraction of a cell to the whole image."""
    rng = np.random.default_rng(seed)
    sides = np.exp(rng.uniform(np.log(0.02), 0, (*shape, 2))) * GRID.size
    low = rng.random((*shape, 2)) * (GRID.size - sides)
    return np.concatenate([low, low + sides], -1).astype(np.float32)


def box_of(point, boxes, valid):
    """The rule in `assign`'s docstring, for one point."""
    (stride, *cell), claims = point, []
    for number in np.flatnonzero(valid):
        low, high = np.split(boxes[number] / stride, 2)
        centre, longer = (low + high) / 2, max(high - low)
        suits = (longer >= 4 or stride == 4) and (longer < 10 or stride == 16)
        near = all(
            at == int(middle) or (abs(at - int(middle)) == 1 and start < at + 0.5 < end)
            for at, middle, start, end in zip(cell, centre, low, high, strict=True)
        )
        claims += [(np.abs(np.add(cell, 0.5) - centre).sum() + 1e-3 * longer, number)] * bool(suits and near)
    return min(claims)[1] if claims else NO_BOX


def test_each_point_goes_to_the_nearest_box_that_claims_it():
    boxes, valid = random_boxes(0, (3, 12)), np.arange(12) < np.array([[12], [0], [3]])
    expected = [[box_of(point, *image) for point in POINTS] for image in zip(boxes, valid, strict=True)]
    assert assign(GRID, tf.constant(boxes), tf.constant(valid)).numpy().tolist() == expected
    assert set(expected[2]) == {NO_BOX, 0, 1, 2}


def test_the_loss_equals_a_sum_over_the_points():
    rng, boxes = np.random.default_rng(1), random_boxes(1, (6,))
    boxes[5] = [5, 5, 40, 50]
    labels, valid = rng.integers(0, CLASSES, 6), np.arange(6) < 4
    outputs = rng.normal(size=(len(POINTS), 4 + CLASSES)).astype(np.float32)
    expected, matches, left_out = 0, 0, 0
    for point, values in zip(POINTS, outputs.astype(float), strict=True):
        place, number = (np.array(point[1:]) + 0.5) * point[0], box_of(point, boxes, valid)
        if number == NO_BOX and (boxes[5, :2] <= place).all() and (place <= boxes[5, 2:]).all():
            left_out += 1
            continue
        chances = 1 / (1 + np.exp(-values[4:]))
        terms = -0.75 * chances**2 * np.log(1 - chances)
        if number != NO_BOX:
            centre, half = place + 2 * point[0] * values[:2], 2 * point[0] * np.exp(values[2:4])
            lows, highs = np.array([centre - half, boxes[number, :2]]), np.array([centre + half, boxes[number, 2:]])
            shared = np.maximum(highs.min(0) - lows.max(0), 0).prod()
            union, hull = (highs - lows).prod(1).sum() - shared, (highs.max(0) - lows.min(0)).prod()
            iou, chance = shared / union, chances[labels[number]]
            terms[labels[number]] = -iou * np.log(chance) - (1 - iou) * np.log(1 - chance)
            expected, matches = expected + 2 * (1 - iou + (hull - union) / hull), matches + 1
        expected += terms.sum()
    arguments = (tf.constant(array[None]) for array in (boxes, labels, valid, np.arange(6) == 5))
    sums = dense_loss(tf.constant(outputs[None]), GRID, *arguments)
    assert left_out and matches
    assert (float(sums.loss[0]), float(sums.matches[0])) == pytest.approx((expected, matches), rel=1e-5)


@pytest.mark.parametrize("xla", [False, True])
def test_suppression_equals_tensorflows(xla):
    boxes = random_boxes(2, (3, 60)) / np.float32(GRID.size * 2)
    scores = np.random.default_rng(2).random((3, 60, CLASSES), np.float32) * np.float32([1, 0.53, 0.4])[:, None, None]
    limits = {"score_threshold": 0.5, "iou_threshold": 0.1, "max_boxes": 30}
    found = tf.function(lambda *pair: suppress(*pair, **limits), jit_compile=xla, autograph=False)(boxes, scores)
    assert found.num_boxes[0] == 30 and 0 < found.num_boxes[1] < 30 and found.num_boxes[2] == 0
    expected = tf.image.combined_non_max_suppression(boxes[:, :, None], scores, 30, 30, 0.1, 0.5)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options", "strides"),
    [
        ("resnet18", {"depths": [1, 1, 1, 1]}, (16, 32, 64)),  # It ends too early.
        ("convnext_atto", {"depths": [1, 1, 1, 1], "widths": [8, 8, 8, 8]}, (8, 16, 32)),  # It rounds its sizes down.
        ("calibration48", {}, (4, 8)),  # It does not pad.
    ],
)
def test_a_pyramid_gives_a_row_for_each_point_of_an_odd_size(name, options, strides):
    model = pyramid_detector(describe(name, options).features((35, 50, 3)), Grid((35, 50), strides), CLASSES, 4)
    points = sum(np.ceil(35 / stride) * np.ceil(50 / stride) for stride in strides)
    assert model.output_shape == (None, points, 4 + CLASSES)
