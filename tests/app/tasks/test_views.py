import keras
import numpy as np
import pytest
import tensorflow as tf

from tapewright import Config, UsageError
from tapewright.tasks import Classification, find_task
from tapewright.tasks.serving.views import check_views, with_views


def test_flip_shift_weighs_six_views():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4, 5, 3)), keras.layers.Flatten(), keras.layers.Dense(2)])
    task, images = Classification(Config(image_size="4x5"), "ab"), np.random.default_rng(0).normal(size=(3, 4, 5, 3))
    padded, expected = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect"), 0
    for start, weight in enumerate((1 / 8, 1 / 4, 1 / 8)):
        view = padded[:, start : start + 4, start : start + 5]
        expected += weight * (tf.nn.softmax(model(view)) + tf.nn.softmax(model(view[:, :, ::-1])))
    merged = with_views(model, task, task.model_input_shape, "flip_shift")(images)
    np.testing.assert_allclose(tf.nn.softmax(merged), expected, atol=1e-6)


def test_masks_are_not_shifted():
    task = find_task("segmentation")(Config(task="segmentation"), "ab")
    with pytest.raises(UsageError, match=r"by a pixel\. Pass --tta=flip\."):
        check_views(task, "flip_shift")
