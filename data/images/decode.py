"""Decodes images inside a graph: with TensorFlow's decoders where they equal Pillow, and with Pillow elsewhere."""

from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf

from ..errors import DataError
from ..limits import MAX_PIXELS
from .pillow import AS_STORED, Conversion, decode_pixels, over_background, upright_size

__all__ = ["decode", "decode_pixels", "decode_window", "upright_size"]

# A false match only costs speed. `\C` is any byte; the EXIF entry is big- or little-endian, a short or a long.
_MAY_BE_TURNED = (
    r"\C*(\x01\x12\x00[\x03\x04]\x00\x00\x00\x01\x00(\x00\x00)?[\x02-\x08]"
    r"|\x12\x01[\x03\x04]\x00\x01\x00\x00\x00[\x02-\x08]"
    r"|tiff:Orientation(=\"|>)[2-8]|Raw profile type exif)\C*"
)
_MAY_HAVE_ALPHA = r"\C{25}[\x04\x06]\C*|\C*tRNS\C*"  # A PNG's colour type, or its chunk of transparent colours.
_METADATA_BYTES = 2**20
_JPEG_SCALES = (1, 2, 4, 8)
# libjpeg upsamples colour at a window's edge as if the image ended there, so a wider one is decoded.
_WINDOW_MARGIN = (2, 8)


def decode(data: tf.Tensor, short_side: int = 0, conversion: Conversion = AS_STORED) -> tf.Tensor:
    """Upright uint8 [height, width, 3], from a file's bytes or from raw pixels.

    With `short_side`, a plain JPEG is decoded at 1/2, 1/4 or 1/8 scale if its short side stays at least that long.
    """
    data = tf.convert_to_tensor(data)
    if data.dtype == tf.uint8:
        return tf.ensure_shape(tf.tile(data, [1, 1, 3 // tf.shape(data)[2]]), [*data.shape[:2], 3])
    size, plain = _inspect_jpeg(data)
    return _decode_whole(data, size, plain, short_side, conversion)


def decode_window(
    data: tf.Tensor,
    choose_window: Callable[[tf.Tensor], tf.Tensor],
    short_side: int = 0,
    conversion: Conversion = AS_STORED,
) -> tf.Tensor:
    """The window (y, x, height, width) of `decode(data)` that `choose_window` picks from (height, width)."""
    data = tf.convert_to_tensor(data)

    def cut(pixels: tf.Tensor) -> tf.Tensor:
        corner, extent = tf.split(choose_window(tf.shape(pixels)[:2]), 2)
        return _slice(pixels, corner, extent)

    if data.dtype == tf.uint8 or short_side:
        return cut(decode(data, short_side, conversion))
    size, plain = _inspect_jpeg(data)

    def fused() -> tf.Tensor:
        corner, extent = tf.split(choose_window(size), 2)
        first = tf.maximum(corner - _WINDOW_MARGIN, 0)
        last = tf.minimum(corner + extent + _WINDOW_MARGIN, size)
        wider = tf.io.decode_and_crop_jpeg(
            data, tf.concat([first, last - first], 0), channels=3, dct_method="INTEGER_ACCURATE"
        )
        return _slice(wider, corner - first, extent)

    # The fused op stops at the window's last row, so it would pass a file that is cut short below it.
    complete = _ends_with(data, b"\xff\xd9")
    return tf.cond(plain & complete, fused, lambda: cut(_decode_whole(data, size, plain, 0, conversion)))


def _slice(pixels: tf.Tensor, corner: tf.Tensor, extent: tf.Tensor) -> tf.Tensor:
    window = tf.slice(pixels, tf.concat([corner, [0]], 0), tf.concat([extent, [3]], 0))
    return tf.ensure_shape(window, [None, None, 3])


def _decode_whole(
    data: tf.Tensor, size: tf.Tensor, plain_jpeg: tf.Tensor, short_side: int, conversion: Conversion
) -> tf.Tensor:
    def jpeg() -> tf.Tensor:
        at_scale = [
            partial(tf.io.decode_jpeg, data, channels=3, ratio=scale, dct_method="INTEGER_ACCURATE")
            for scale in _JPEG_SCALES
        ]
        if not short_side:
            return at_scale[0]()
        long_enough = tf.reduce_min(size) >= [scale * short_side for scale in _JPEG_SCALES[1:]]
        return tf.switch_case(tf.reduce_sum(tf.cast(long_enough, tf.int32)), at_scale)

    def other() -> tf.Tensor:
        return tf.cond(
            _is_plain_png(data), lambda: _png(data, conversion.alpha), lambda: _with_pillow(data, conversion)
        )

    return tf.ensure_shape(tf.cond(plain_jpeg, jpeg, other), [None, None, 3])


def _png(data: tf.Tensor, alpha: str) -> tf.Tensor:
    def opaque() -> tf.Tensor:
        return tf.io.decode_png(data, channels=3)

    def transparent() -> tf.Tensor:
        colours, opacity = tf.split(tf.cast(tf.io.decode_png(data, channels=4), tf.int32), [3, 1], -1)
        return tf.cast(over_background(colours, opacity, alpha), tf.uint8)

    if alpha == "drop":
        return opaque()
    return tf.cond(
        tf.strings.regex_full_match(tf.strings.substr(data, 0, _METADATA_BYTES), _MAY_HAVE_ALPHA), transparent, opaque
    )


def _inspect_jpeg(data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The height and width, and whether this is an upright grey or three-colour JPEG within the pixel limit."""

    def inspect() -> tuple[tf.Tensor, tf.Tensor]:
        shape = tf.image.extract_jpeg_shape(data, output_type=tf.int64)
        height, width, channels = tf.unstack(shape)
        # Most files go from a bare JFIF header straight to their tables, and have no metadata to search.
        bare = tf.strings.substr(data, 20, 2) == b"\xff\xdb"
        metadata = tf.strings.substr(data, 0, tf.where(bare, 0, _METADATA_BYTES))
        upright = ~tf.strings.regex_full_match(metadata, _MAY_BE_TURNED)
        return tf.cast(shape[:2], tf.int32), upright & (channels <= 3) & (height * width <= MAX_PIXELS)

    is_jpeg = (tf.strings.substr(data, 0, 3) == b"\xff\xd8\xff") & (tf.strings.length(data) > 22)
    return tf.cond(is_jpeg, inspect, lambda: (tf.zeros([2], tf.int32), tf.constant(False)))


def _is_plain_png(data: tf.Tensor) -> tf.Tensor:
    header = tf.strings.substr(data, 0, 28)
    words = tf.io.decode_raw(header, tf.uint8, fixed_length=28)
    sides = tf.reduce_sum(tf.cast(tf.reshape(words[16:24], [2, 4]), tf.float64) * [2**24, 2**16, 2**8, 1], axis=1)
    return (
        (tf.strings.substr(data, 0, 8) == b"\x89PNG\r\n\x1a\n")
        & (words[24] == 8)
        & (tf.reduce_prod(sides) <= MAX_PIXELS)
        & _ends_with(data, b"IEND\xaeB`\x82")
        & ~tf.strings.regex_full_match(tf.strings.substr(data, 0, _METADATA_BYTES), _MAY_BE_TURNED)
    )


def _ends_with(data: tf.Tensor, end: bytes) -> tf.Tensor:
    return tf.strings.substr(data, tf.maximum(tf.strings.length(data) - len(end), 0), len(end)) == end


def _with_pillow(data: tf.Tensor, conversion: Conversion) -> tf.Tensor:
    def pixels_or_nothing(content: bytes | np.ndarray) -> np.ndarray:
        try:
            return decode_pixels(np.asarray(content, object).item(), conversion)  # An eager call wraps the bytes.
        except DataError:  # Raised from here, TensorFlow would print its traceback.
            return np.zeros((0, 0, 0), np.uint8)

    pixels = tf.numpy_function(pixels_or_nothing, [data], tf.uint8, stateful=False)
    return tf.ensure_shape(pixels, [None, None, 3])  # Fails on nothing.
