import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tapewright.data.transforms.crops import Fitted
from tapewright.data.transforms.resampling import Resampling, resize
from tapewright.data.transforms.sampling import resize_windows

NOISE = np.random.default_rng(0).integers(0, 256, (96, 120, 3), np.uint8)
BICUBIC = Resampling(interpolation="bicubic")


@pytest.mark.parametrize("factor", [2, 3, 8])
def test_shrinking_by_a_whole_factor_averages_each_block(factor):
    blocks = NOISE.reshape(96 // factor, factor, 120 // factor, factor, 3).mean((1, 3))
    np.testing.assert_allclose(resize(tf.constant(NOISE), blocks.shape[:2], Resampling()), blocks, atol=0.01)


@pytest.mark.parametrize("side", [90, 61, 50, 37, 23, 11])
def test_a_thin_line_keeps_its_weight_wherever_it_is(side):
    """The three channels of each row hold a line each, at another column."""
    lines = 255 * np.eye(120, dtype=np.uint8).reshape(40, 3, 120).transpose(0, 2, 1)
    weights = resize(tf.constant(lines), (40, side), Resampling()).numpy().sum(1) / 255 * 120 / side
    assert weights.min() > 0.55 and weights.max() < 1.5


@pytest.mark.parametrize("size", [(31, 47), (150, 131)])
def test_bicubic_is_pillows(size):
    expected = np.asarray(Image.fromarray(NOISE).resize(size[::-1], Image.Resampling.BICUBIC), int)
    np.testing.assert_allclose(resize(tf.constant(NOISE), size, BICUBIC), expected, atol=2)


@pytest.mark.parametrize("how", [Resampling(), Resampling(antialias=False), BICUBIC])
def test_a_compiled_batch_is_resized_as_each_image_is(how):
    windows = np.array([[0, 0, 96, 120], [5, 9, 40, 37], [80, 3, 9, 100], [7, 7, 22, 25]], np.int32)
    compiled = tf.function(lambda *batch: resize_windows(*batch, (20, 24), how), jit_compile=True)
    for found, (y, x, height, width) in zip(compiled(np.stack([NOISE] * 4), windows), windows, strict=True):
        expected = resize(tf.constant(NOISE[y : y + height, x : x + width]), (20, 24), how)
        np.testing.assert_allclose(found, expected, atol=1 if how == BICUBIC else 0.01)


@pytest.mark.parametrize(
    ("mode", "column"), [("crop", [0] * 6), ("stretch", [200] * 6), ("pad", [128, 128, 200, 200, 128, 128])]
)
def test_each_mode_shows_its_part_of_a_long_image(mode, column):
    image = np.zeros((12, 36, 3), np.uint8)
    image[:, :6] = 200
    assert Fitted((6, 6), mode=mode).fix(tf.constant(image))[:, 0, 0].numpy().tolist() == column
