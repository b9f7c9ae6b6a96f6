import io

import numpy as np
import pytest
from PIL import Image

from tapewright.data.errors import DataError
from tapewright.data.images.given import pixels_from
from tapewright.data.images.pillow import ON_WHITE, Conversion, decode_pixels

RGBA = np.random.default_rng(0).integers(0, 256, (9, 7, 4), np.uint8)
RGB, GREY = RGBA[..., :3], RGBA[..., 0]
DEEP = 257 * RGBA.astype(np.uint16)
BLENDED = np.rint((RGB * (RGBA[..., 3:] / 255)) + 255 - RGBA[..., 3:])


def saved(image, kind="TIFF", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def rgb(image, conversion=ON_WHITE, **options):
    return decode_pixels(pixels_from(image, conversion, **options))


@pytest.mark.parametrize("conversion", [ON_WHITE, Conversion("drop"), Conversion("black", (0.0, 0.5))])
@pytest.mark.parametrize(
    "array", [RGB[::-1], GREY, RGBA, RGBA[..., :2], GREY > 99, DEEP[..., 0], DEEP[..., 0].astype(">u2"), GREY / 255]
)
def test_an_array_gives_what_its_file_does(array, conversion):
    file = saved(Image.fromarray(array))
    np.testing.assert_array_equal(rgb(array, conversion, accept_blank=True), decode_pixels(file, conversion))


@pytest.mark.parametrize(
    ("array", "expected"),
    [(RGB / 255, RGB), (np.float16(RGB / 255), RGB), (DEEP[..., :3], RGB), (DEEP, BLENDED), (RGBA / 255, BLENDED)],
)
def test_deep_colours_give_their_bytes(array, expected):
    np.testing.assert_array_equal(rgb(array), expected)


def test_a_pixel_range_settles_floats_that_are_bytes():
    np.testing.assert_array_equal(rgb(1.0 * RGB, Conversion("white", (0, 255))), RGB)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK"])
def test_a_pillow_image_gives_what_its_file_does(mode):
    image = Image.fromarray(RGBA).convert(mode) if "A" in mode else Image.fromarray(RGB).convert(mode)
    np.testing.assert_array_equal(rgb(image), decode_pixels(saved(image), ON_WHITE))


@pytest.mark.parametrize("mode", ["HSV", "YCbCr", "RGBX", "RGBa", "La"])
def test_modes_that_files_lack_are_converted(mode):
    grey = Image.fromarray(GREY).convert({"La": "LA", "RGBa": "RGBA"}.get(mode, "RGB"))
    np.testing.assert_allclose(rgb(grey.convert(mode))[..., 0], GREY, atol=1)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_a_pillow_image_is_turned_once_and_left_as_it_was(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    file = saved(Image.fromarray(np.rot90(RGB)), kind, exif=exif, transparency=(1, 2, 3))
    image = Image.open(io.BytesIO(file))
    for _ in range(2):
        np.testing.assert_array_equal(rgb(image), RGB)
    assert kind == "TIFF" or image.info["transparency"] == (1, 2, 3)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.float32(RGB), "not all within 0 to 1.*cast them to uint8"),
        (np.full((4, 4), np.nan), "not all within 0 to 1"),
        (np.int64(RGB), "dark or blank, since its int64 values run from"),
        (saved(Image.fromarray(DEEP[..., 0] >> 4)), "dark or blank"),
        (np.int64(RGBA), "taken for alpha"),
        (np.moveaxis(RGB, 2, 0), "channels come first"),
        (np.zeros((5, 9, 7), np.uint8), "give several as a list"),
        (RGB[:0], "has 0 pixels"),
        (np.full((2, 2), "a"), "not numbers"),
        (np.dstack([np.full_like(RGB, 255), GREY]), "transparent, and --alpha=black shows it"),
        (Image.open(io.BytesIO(saved(Image.fromarray(RGB), "PNG")[:90])), "damaged"),
        (b"<html>", "a web page"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_ambiguous_or_hidden_is_refused(image, message):
    with pytest.raises(DataError, match=message):
        pixels_from(image, ON_WHITE)


def test_an_image_that_is_dark_or_blank_in_itself_passes():
    for array in (np.zeros((4, 4)), np.zeros((4, 4, 4), np.uint8), Image.fromarray(RGB >> 3)):
        assert rgb(array).shape[2] == 3
