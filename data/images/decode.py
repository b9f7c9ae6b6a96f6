"""Decodes images inside a graph: with TensorFlow's decoders where they equal Pillow, and with Pillow elsewhere."""

from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf

from ..errors import DataError
from ..limits import MAX_PIXELS
from . import orientation as exif
from .branches import as_usual, whole_branches
from .orientation import JPEG_END, METADATA_BYTES, UNKNOWN
from .pillow import AS_STORED, Conversion, decode_pixels, over_background, stretch

_MAY_HAVE_ALPHA = r"\C{25}[\x04\x06]\C*|\C*tRNS\C*"  # A PNG's colour type, or its chunk of transparent colours.
_PNG_GREY, _PNG_RGB = 0, 2
_JPEG_SCALES = (1, 2, 4, 8)
LEAST_SIDE = 360  # No scale leaves less, so that only large photographs are scaled, and a window moves by little.
_DCT = "INTEGER_ACCURATE"  # As Pillow's.
# libjpeg upsamples colour at a window's edge as if the image ended there, so a wider one is decoded.
_WINDOW_MARGIN = (2, 8)


def decode(data: tf.Tensor, short_side: int = 0, conversion: Conversion = AS_STORED) -> tf.Tensor:
    """Decodes a file's bytes, or raw pixels, to upright uint8 [height, width, 3].

    With `short_side`, a JPEG is decoded at 1/2, 1/4 or 1/8 scale if its short side stays at least that long.
    """
    return decode_with_size(data, short_side, conversion)[0]


def decode_with_size(
    data: tf.Tensor, short_side: int = 0, conversion: Conversion = AS_STORED
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns what `decode` does, and the upright height and width at full scale."""
    data = tf.convert_to_tensor(data)
    if data.dtype == tf.uint8:
        pixels = tf.ensure_shape(tf.tile(data, [1, 1, 3 // tf.shape(data)[2]]), [*data.shape[:2], 3])
        return pixels, tf.shape(pixels)[:2]
    size, orientation = _inspect_jpeg(data)

    def jpeg() -> tf.Tensor:
        stored = _at_scale(lambda scale: tf.io.decode_jpeg(data, 3, scale, dct_method=_DCT), size, short_side)
        return exif.turn_upright(stored, orientation)

    with whole_branches():
        pixels = tf.cond(orientation != UNKNOWN, jpeg, lambda: _decode_other(data, conversion))
    whole = tf.where(orientation != UNKNOWN, exif.swap_sides(size, orientation), tf.shape(pixels)[:2])
    return tf.ensure_shape(pixels, [None, None, 3]), whole


def decode_window(
    data: tf.Tensor,
    choose_window: Callable[[tf.Tensor], tf.Tensor],
    short_side: int = 0,
    conversion: Conversion = AS_STORED,
) -> tf.Tensor:
    """Returns the window (y, x, height, width) of what `decode` gives that `choose_window` picks from its size.

    Of a JPEG it decodes little else.
    """
    data = tf.convert_to_tensor(data)

    def chosen(size: tf.Tensor) -> tf.Tensor:
        with as_usual():
            return choose_window(size)

    def cut(pixels: tf.Tensor) -> tf.Tensor:
        return _slice(pixels, *tf.split(chosen(tf.shape(pixels)[:2]), 2))

    if data.dtype == tf.uint8:
        return cut(decode(data))
    size, orientation = _inspect_jpeg(data)

    def jpeg() -> tf.Tensor:
        scaled = -(-size // scale_of(size, short_side)) if short_side else size
        upright = exif.swap_sides(scaled, orientation)
        corner, extent = exif.stored_window(chosen(upright), upright, orientation)
        # Decoding stops at the last row asked for, so it would pass a file that is cut short below the window.
        margin = tf.where(_ends_with(data, JPEG_END), _WINDOW_MARGIN, [MAX_PIXELS, _WINDOW_MARGIN[1]])
        first, last = tf.maximum(corner - _WINDOW_MARGIN, 0), tf.minimum(corner + extent + margin, scaled)
        crop = partial(tf.io.decode_and_crop_jpeg, data, tf.concat([first, last - first], 0), 3, dct_method=_DCT)
        wider = _at_scale(lambda scale: crop(ratio=scale), size, short_side)
        return exif.turn_upright(_slice(wider, corner - first, extent), orientation)

    with whole_branches():
        window = tf.cond(orientation != UNKNOWN, jpeg, lambda: cut(_decode_other(data, conversion)))
    return tf.ensure_shape(window, [None, None, 3])


def scale_of(size: tf.Tensor, short_side: int) -> tf.Tensor:
    """Returns by how much `decode` shrinks a JPEG of this height and width."""
    return tf.gather(_JPEG_SCALES, _halvings(size, short_side))


def _halvings(size: tf.Tensor, short_side: int) -> tf.Tensor:
    long_enough = tf.reduce_min(size) >= [scale * short_side for scale in _JPEG_SCALES[1:]]
    return tf.reduce_sum(tf.cast(long_enough, tf.int32))


def _at_scale(decode_at: Callable[[int], tf.Tensor], size: tf.Tensor, short_side: int) -> tf.Tensor:
    """Decodes at the smallest scale that leaves `short_side`. A decoder's scale is fixed when it is traced."""
    if not short_side:
        return decode_at(1)
    return tf.switch_case(_halvings(size, short_side), [partial(decode_at, scale) for scale in _JPEG_SCALES])


def _slice(pixels: tf.Tensor, corner: tf.Tensor, extent: tf.Tensor) -> tf.Tensor:
    window = tf.slice(pixels, tf.concat([corner, [0]], 0), tf.concat([extent, [3]], 0))
    return tf.ensure_shape(window, [None, None, 3])


def _decode_other(data: tf.Tensor, conversion: Conversion) -> tf.Tensor:
    plain_png = _is_plain_png(data, conversion)
    return tf.cond(plain_png, lambda: _png(data, conversion), lambda: _with_pillow(data, conversion))


def _inspect_jpeg(data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the stored size and the orientation, which is `UNKNOWN` if TensorFlow's JPEG decoder will not serve."""

    def inspect() -> tuple[tf.Tensor, tf.Tensor]:
        shape = tf.image.extract_jpeg_shape(data, output_type=tf.int64)
        height, width, channels = tf.unstack(shape)
        usual = (channels <= 3) & (height * width <= MAX_PIXELS)
        with as_usual():
            return tf.cast(shape[:2], tf.int32), tf.where(usual, exif.jpeg_orientation(data), UNKNOWN)

    is_jpeg = (tf.strings.substr(data, 0, 3) == b"\xff\xd8\xff") & (tf.strings.length(data) > 22)
    with whole_branches():
        return tf.cond(is_jpeg, inspect, lambda: (tf.zeros([2], tf.int32), tf.constant(UNKNOWN)))


def _is_plain_png(data: tf.Tensor, conversion: Conversion) -> tf.Tensor:
    header = _png_header(data)
    sides = tf.reduce_sum(tf.cast(tf.reshape(header[16:24], [2, 4]), tf.float64) * [2**24, 2**16, 2**8, 1], axis=1)
    bits, kind = header[24], header[25]
    plain = (
        (tf.strings.substr(data, 0, 8) == b"\x89PNG\r\n\x1a\n")
        & (tf.reduce_prod(sides) <= MAX_PIXELS)
        & _ends_with(data, b"IEND\xaeB`\x82")
        & ~exif.may_be_turned(data)
    )
    if conversion.pixel_range:
        plain &= (bits < 16) | (kind == _PNG_GREY) | (kind == _PNG_RGB)
    if conversion.alpha == "drop":
        return plain
    # At other depths than 8 bits, the decoders do not agree on which pixels have a colour that is named transparent.
    names_a_colour = (bits != 8) & ((kind == _PNG_GREY) | (kind == _PNG_RGB))
    return plain & ~_may_have_alpha(data, tf.where(names_a_colour, METADATA_BYTES, 0))


def _png(data: tf.Tensor, conversion: Conversion) -> tf.Tensor:
    opaque = partial(tf.io.decode_png, data, channels=3)

    def transparent() -> tf.Tensor:
        colours, opacity = tf.split(tf.cast(tf.io.decode_png(data, channels=4), tf.int32), [3, 1], -1)
        return tf.cast(over_background(colours, opacity, conversion.alpha), tf.uint8)

    def shallow() -> tf.Tensor:
        return opaque() if conversion.alpha == "drop" else tf.cond(_may_have_alpha(data), transparent, opaque)

    if not conversion.pixel_range:
        return shallow()
    levels = stretch(np.arange(2**16), *conversion.pixel_range)

    def deep() -> tf.Tensor:
        return tf.gather(levels, tf.cast(tf.io.decode_png(data, channels=3, dtype=tf.uint16), tf.int32))

    return tf.cond(_png_header(data)[24] == 16, deep, shallow)


def _png_header(data: tf.Tensor) -> tf.Tensor:
    return tf.io.decode_raw(tf.strings.substr(data, 0, 28), tf.uint8, fixed_length=28)


def _may_have_alpha(png: tf.Tensor, length: tf.Tensor | int = METADATA_BYTES) -> tf.Tensor:
    return tf.strings.regex_full_match(tf.strings.substr(png, 0, length), _MAY_HAVE_ALPHA)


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
