import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tapewright.models.detection import calibration
from tapewright.models.detection.anchors import anchors
from tapewright.models.detection.boxes import decode, encode, iou


@st.composite
def unit_boxes(draw):
    top, left = draw(st.floats(0, 0.9)), draw(st.floats(0, 0.9))
    return np.float32([top, left, draw(st.floats(top + 0.01, 1)), draw(st.floats(left + 0.01, 1))])


def test_there_are_21824_anchors_at_1024():
    assert anchors(1024, 1024).shape == (21_824, 4)


def test_anchors_follow_the_specified_shifts_and_order():
    height, width, expected = 256, 384, []
    shifts = {32: (-12, -4, 4, 12), 64: (-16, 16)}
    for stride, sides in ((32, (32, 64, 128)), (64, (256,)), (128, (512,))):
        for row, column, side in itertools.product(range(height // stride), range(width // stride), sides):
            for dx, dy in itertools.product(shifts.get(side, (0,)), repeat=2):
                y, x, half = (row + 0.5) * stride + dy, (column + 0.5) * stride + dx, side / 2
                expected.append([(y - half) / height, (x - half) / width, (y + half) / height, (x + half) / width])
    np.testing.assert_allclose(anchors(height, width), np.clip(expected, 0, 1), atol=1e-6)


def test_one_trace_gives_the_anchors_of_any_size():
    traced = tf.function(anchors, input_signature=[tf.TensorSpec([], tf.int32)] * 2)
    for size in ((128, 256), (130, 77)):
        np.testing.assert_allclose(traced(*size), anchors(*size), atol=1e-6)


@given(unit_boxes(), unit_boxes())
def test_coding_round_trips(box, anchor):
    np.testing.assert_allclose(decode(encode(box, anchor), anchor), box, atol=1e-5)


def test_codes_have_the_specified_scales():
    codes = encode(tf.constant([0.3, 0.2, 0.7, 0.4]), tf.constant([0.3, 0.2, 0.5, 0.6]))
    np.testing.assert_allclose(codes, [5, -2.5, 5 * np.log(2), 5 * np.log(0.5)], rtol=1e-5)


def test_iou_of_known_pairs():
    others = tf.constant([[0.0, 0, 2, 2], [1, 1, 3, 3], [5, 5, 6, 6], [0, 0, 0, 0]])
    overlap = iou(tf.constant([[0.0, 0, 2, 2], [0, 0, 0, 0]]), others)
    np.testing.assert_allclose(overlap, [[1, 1 / 7, 0, 0], [0, 0, 0, 0]], rtol=1e-6)


def test_calibration_window_of_the_worked_example():
    window = calibration.window_for([100, 100, 200, 200], 0)
    np.testing.assert_allclose(window, [140.96, 140.96, 240.96, 240.96], atol=0.01)


def test_every_calibration_pattern_is_undone_exactly():
    faces = np.tile(np.float32([100, 40, 200, 150]), (45, 1))
    windows = calibration.window_for(faces, np.arange(45))
    np.testing.assert_allclose(calibration.correct(windows, calibration.PATTERNS), faces, atol=1e-3)
    np.testing.assert_array_equal(windows[22], faces[22])
    assert calibration.PATTERNS[15 * 2 + 5 * 0 + 3] == pytest.approx([1.10, 0.17, -0.17])


def test_mean_pattern_averages_those_above_the_threshold_or_leaves_the_box():
    probabilities = np.full((2, 45), 1 / 45, np.float32)
    probabilities[0, [0, 19]] = 0.6, 0.3
    np.testing.assert_allclose(
        calibration.mean_pattern(probabilities, 0.1), [[1.02, -0.085, -0.17], [1, 0, 0]], atol=1e-6
    )
