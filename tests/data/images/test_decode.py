import io
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps
from sample_files import encode, pixels

from tapewright.data.errors import DataError
from tapewright.data.images import decode as decoding
from tapewright.data.images.decode import decode, decode_window
from tapewright.data.images.pillow import Conversion, decode_pixels, upright_size

BYTES = [tf.TensorSpec([], tf.string)]
whole = tf.function(decode, input_signature=BYTES, autograph=False)


@tf.function(input_signature=BYTES, autograph=False)
def middle(content):
    return decode_window(content, lambda size: tf.concat([size // 3, (size + 1) // 2], 0))


def by_pillow(content):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) // 256).astype(np.uint8))
    return np.asarray(image.convert("RGBA"))[..., :3]


def assert_agrees_with_pillow(content, name=""):
    expected = by_pillow(content)
    height, width = expected.shape[:2]
    assert upright_size(content) == (height, width), name
    np.testing.assert_array_equal(decode_pixels(content), expected, name)
    # TensorFlow and Pillow each carry a build of libjpeg, and may round differently.
    tolerance = 2 if content.startswith(b"\xff\xd8") else 0
    window = expected[height // 3 :, width // 3 :][: (height + 1) // 2, : (width + 1) // 2]
    for found, wanted in ((whole(content), expected), (middle(content), window)):
        np.testing.assert_allclose(found.numpy().astype(int), wanted, atol=tolerance, rtol=0, err_msg=name)


def test_all_the_awkward_real_images_agree_with_pillow(shared_data):
    files = [file for file in (shared_data / "image_formats").glob("*/*") if file.parent.name != "licences"]
    assert len(files) == 58
    for file in files:
        assert_agrees_with_pillow(file.read_bytes(), file.name)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *(("JPEG", mode) for mode in ("RGB", "L", "CMYK")),
        *(("PNG", mode) for mode in ("RGB", "RGBA", "P", "1", "LA")),
        *(("WEBP", "RGB"), ("WEBP", "RGBA"), ("BMP", "RGB"), ("BMP", "1"), ("GIF", "P"), ("TIFF", "RGB")),
    ],
)
def test_the_bytes_choose_the_decoder(kind, mode):
    assert_agrees_with_pillow(encode(pixels(0, 40, 56), kind, mode=mode))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_images_are_upright(kind, orientation):
    assert_agrees_with_pillow(encode(pixels(0, 24, 40), kind, orientation))


def test_sixteen_bits_are_scaled_and_not_clipped():
    content = io.BytesIO()
    Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)).save(content, "PNG")
    assert whole(content.getvalue()).numpy()[0, :, 0].tolist() == [0, 100, 255]


def test_plain_jpeg_does_not_pass_through_pillow(monkeypatch):
    monkeypatch.setattr(decoding, "decode_pixels", None)
    content = encode(pixels(0, 40, 56), orientation=1)
    assert (whole(content).shape, middle(content).shape) == ((40, 56, 3), (20, 28, 3))


def test_real_pngs_of_every_kind_are_converted_without_pillow(shared_data, monkeypatch):
    monkeypatch.setattr(decoding, "decode_pixels", None)
    files = sorted((shared_data / "image_formats" / "png").iterdir())
    for conversion in (Conversion(), Conversion("white"), Conversion("black", (1000, 50_000))):
        traced = tf.function(partial(decode, conversion=conversion), BYTES, autograph=False)
        for file in files:
            if not (conversion.pixel_range and file.stem.endswith("a16")):
                content = file.read_bytes()
                np.testing.assert_array_equal(traced(content), decode_pixels(content, conversion), file.name)


def test_a_large_jpeg_is_decoded_smaller_but_never_under_the_short_side():
    content = tf.constant(encode(pixels(0, 160, 240)))
    assert [decode(content, side).shape[0] for side in (20, 21, 41, 81)] == [20, 40, 80, 160]


def test_an_eager_call_keeps_the_zeros_that_end_a_file():
    black = np.zeros((4, 4, 3), np.uint8)
    np.testing.assert_array_equal(decode(tf.constant(encode(black, "BMP"))), black)


def test_raw_grey_pixels_get_three_channels():
    grey = pixels()[..., :1]
    np.testing.assert_array_equal(decode(grey), np.dstack([grey] * 3))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encode(pixels(0, 160, 160))[:-400], "cut short"),
        (encode(pixels(0, 160, 160), "PNG")[:-400], "cut short"),
        (b"", "empty"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
    ids=["jpeg", "png", "empty", "html", "lfs"],
)
def test_a_bad_image_fails_on_every_path(content, cause):
    with pytest.raises(DataError, match=cause):
        decode_pixels(content)
    for traced in (whole, middle):
        with pytest.raises(tf.errors.OpError):
            traced(content)
