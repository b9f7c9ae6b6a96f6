"""Large JPEGs are decoded at a smaller scale."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image, ImageOps

from tapewright.data.images.decode import decode_with_size
from tapewright.data.images.stores import FileImages
from tapewright.data.source import Source
from tapewright.data.survey import survey
from tapewright.data.transforms.crops import Fitted, ResizedCrop
from tapewright.data.transforms.resampling import Resampling
from tapewright.data.transforms.windows import Stretched

SIGNATURE = [tf.TensorSpec([], tf.string), tf.TensorSpec([48], tf.float32)]


def photograph(height, width):
    """Smooth shapes under fine grain."""
    rng = np.random.default_rng(0)
    shapes = Image.fromarray(rng.integers(40, 216, (9, 12, 3), np.uint8)).resize((width, height), Image.BICUBIC)
    return np.clip(np.asarray(shapes) + rng.integers(-20, 21, (height, width, 1), np.int16), 0, 255).astype(np.uint8)


def jpeg(pixels, orientation=1, **options):
    exif, content = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).save(content, "JPEG", quality=90, exif=exif, **options)
    return content.getvalue()


def whole(content):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))


@pytest.mark.parametrize("orientation", [1, 6])
def test_the_pixels_are_those_of_pillows_draft_and_the_size_is_the_files(orientation):
    content = jpeg(photograph(403, 611), orientation)
    draft = Image.open(io.BytesIO(content))
    draft.draft("RGB", (100, 100))
    pixels, size = decode_with_size(content, 100)
    np.testing.assert_array_equal(pixels, ImageOps.exif_transpose(draft))
    assert min(pixels.shape[:2]) == 101
    assert tuple(size.numpy()) == whole(content).shape[:2]


def test_a_window_at_a_smaller_scale_is_the_caches_and_the_whole_decodes_to_rounding():
    transform, rng = ResizedCrop((48, 48), flip=False), np.random.default_rng(1)
    fused = tf.function(lambda data, draws: transform(data, {}, draws)["image"], SIGNATURE, autograph=False)
    resize = tf.function(transform._resized, [tf.TensorSpec([None, None, 3], tf.uint8)], autograph=False)
    fix = tf.function(transform.fix, SIGNATURE[:1], autograph=False)
    pixels = photograph(1445, 1603)
    for orientation, subsampling in zip([1, 3, 6, 7], [2, 1, 2, 0], strict=True):
        content = jpeg(pixels, orientation, subsampling=subsampling)
        cached, plain = fix(content).numpy(), whole(content)
        assert min(cached.shape[:2]) == 362
        for draws in rng.random((3, 48), np.float32):
            example = fused(content, draws).numpy()
            y, x, height, width = transform._window(tf.shape(cached)[:2], draws).numpy()
            np.testing.assert_array_equal(example, resize(cached[y : y + height, x : x + width]))
            from_whole = resize(plain[4 * y : 4 * (y + height), 4 * x : 4 * (x + width)]).numpy()
            assert np.abs(example.astype(int) - from_whole).mean() < 1.5  # Of 255. The boxes of the two resizes differ.


def test_lines_of_one_pixel_keep_their_share_of_the_light():
    pixels = np.zeros((2880, 2880, 3), np.uint8)
    pixels[:, 3::10] = 250
    example = Fitted((36, 36)).fix(jpeg(pixels)).numpy()
    np.testing.assert_allclose(example, 25, atol=3)


@pytest.mark.parametrize(
    ("transform", "short_side"),
    [
        (ResizedCrop((32, 32)), 375),
        (ResizedCrop((224, 224)), 750),  # Its smallest window needs more.
        (ResizedCrop((32, 32), resampling=Resampling(antialias=False)), 1500),  # As the release's runs were made.
        (Stretched((32, 32)), 1500),  # As `predict` decodes a patch.
    ],
)
def test_the_scale_keeps_what_the_transform_can_show(transform, short_side):
    assert transform.decoded(jpeg(np.zeros((1500, 2000, 3), np.uint8)))[0].shape[0] == short_side


def test_a_survey_gives_the_files_size_and_sees_a_lone_star(tmp_path):
    sky = np.zeros((1500, 1600, 3), np.uint8)
    sky[701, 803] = 200
    (tmp_path / "sky.jpg").write_bytes(jpeg(sky, 6))
    seen = survey(Source("folders", FileImages([str(tmp_path / "sky.jpg")]), np.arange(1)), 1)
    assert seen.sizes.tolist() == [[1600, 1500]]
    assert seen.levels[0, 1] > 100
