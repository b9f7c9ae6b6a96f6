"""From a mask's file to a value for each pixel: with Pillow, and with the same result inside a graph."""

import enum
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from ...errors import DataError
from ...io.pictures import TO_UPRIGHT, deep_values, opened, orientation_of
from ...labels import label_matcher

COLOUR = 2**24  # A value from here on is a colour's three bytes. One below it is an id, and so is a grey.
NEGATIVE = -1  # The value of all ids below 0.
WHITE = 255
JPEG_TINT = 48  # A JPEG whose channels differ by more is in colour.
PNG_HEADER = 33  # The signature and the first chunk.


class Way(enum.IntEnum):
    """How a graph decodes a file."""

    GREY = 0
    DEEP_GREY = 1
    RGB = 2
    DEEP_RGB = 3
    RGBA = 4
    JPEG = 5
    PILLOW = 6
    PALETTE = 7  # As GREY or as RGB, by whether its indices or its colours count.


PNG_WAYS = {"1": Way.GREY, "L": Way.GREY, "P": Way.PALETTE, "RGB": Way.RGB, "RGBA": Way.RGBA, "LA": Way.RGBA}


class Decoded(NamedTuple):
    """An upright mask."""

    values: np.ndarray  # [height, width]: whole numbers, or with a palette its indices
    palette: np.ndarray | None = None  # The value of each index's colour.
    way: Way = Way.PILLOW
    start: int = 0  # Of a PNG's first chunk of pixels.
    lossy: bool = False


def value_of(colour: Sequence[int]) -> int:
    """Returns the value of a colour (red, green, blue)."""
    return int(_of_channels(np, *np.array(colour, np.int32)))


def colour_of(value: int) -> tuple[int, int, int]:
    """Returns the colour (red, green, blue) that has this value."""
    return (value >> 16 & 255, value >> 8 & 255, value & 255) if value >= COLOUR else (value, value, value)


def name_of(value: int, in_colour: bool) -> str:
    """Returns the name of a class that has only its value."""
    return "#{:02x}{:02x}{:02x}".format(*colour_of(value)) if in_colour else str(value)


def values_named(label: str, classes: Mapping[int, str | None]) -> list[int]:
    """Returns the value that an id or a colour stands for, or failing that, those of the class with this name."""
    is_it = label_matcher([label])
    own = [value for value in classes if label == str(value) or label.lower() == name_of(value, True)]
    return own or [value for value, name in classes.items() if name and is_it(name) == 0]


def decode_mask(data: bytes | np.ndarray) -> Decoded:
    """Decodes a file's bytes, or raw pixels. Raises `DataError` with the cause."""
    if isinstance(data, np.ndarray):
        return Decoded(data[..., 0] if data.shape[2] == 1 else _of_pixels(data))
    deep = deep_values(data)
    with opened(data) as image:
        if image.format == "TIFF" and getattr(image, "is_animated", False) and _has_layers(image):
            raise DataError("the mask has several pages; save one image whose values are the classes")
        turn, is_png = TO_UPRIGHT.get(orientation_of(image)), image.format == "PNG"
        if is_png and data[24] == 16 and deep is None:
            raise DataError("the mask has 16 bits and an alpha channel; save it with one channel")
        if deep is not None:
            way = Way.DEEP_GREY if deep.ndim == 2 else Way.DEEP_RGB
            found = Decoded(_of_numbers(deep), way=way if is_png else Way.PILLOW)
        elif image.format in ("JPEG", "MPO"):
            found = Decoded(_of_jpeg(image), way=Way.PILLOW if image.mode == "CMYK" else Way.JPEG, lossy=True)
        else:
            found = Decoded(*_of_image(image), PNG_WAYS[image.mode] if is_png else Way.PILLOW)
    if turn is not None:
        upright = np.asarray(Image.fromarray(found.values.astype(np.int32)).transpose(turn))
        return found._replace(values=upright, way=Way.PILLOW)
    if not data.endswith(b"\xff\xd9" if found.lossy else b"IEND\xaeB`\x82"):  # Only Pillow overlooks that.
        return found._replace(way=Way.PILLOW)
    return found._replace(start=_pixels_start(data)) if is_png else found


def mask_values(data: bytes | np.ndarray, by_colour: bool) -> np.ndarray:
    """Returns a value for each pixel. Those of a palette are its indices, unless `by_colour`."""
    found = decode_mask(data)
    return found.palette[found.values] if by_colour and found.palette is not None else found.values


def traced_values(data: tf.Tensor, way: tf.Tensor, start: tf.Tensor, ways: set[Way], by_colour: bool) -> tf.Tensor:
    """Returns what `mask_values` does, as int32. `way` and `start` are as decoded before; `ways` are all that occur."""
    if data.dtype == tf.uint8:
        return _of_channels(tf, *tf.unstack(tf.cast(tf.tile(data, [1, 1, 3 // tf.shape(data)[2]]), tf.int32), 3, -1))

    def channels(count: int, dtype: tf.DType = tf.uint8, palette: bytes | None = b"") -> list[tf.Tensor]:
        """Decodes a PNG, with this in place of all chunks between its header and its pixels."""
        head, pixels = tf.strings.substr(data, 0, PNG_HEADER), tf.strings.substr(data, start, tf.strings.length(data))
        png = data if palette is None else tf.strings.join([head, palette, pixels])
        values = tf.cast(tf.io.decode_png(png, count, dtype), tf.int32)
        return [tf.squeeze(values, -1)] if count == 1 else tf.unstack(values, count, -1)

    def palette() -> tf.Tensor:
        # TensorFlow gives only a palette's colours, so it gets one in which each index is its own grey.
        return _of_channels(tf, *channels(3, palette=None)) if by_colour else channels(1, palette=_GREY_PALETTE)[0]

    def with_pillow(content: bytes | np.ndarray) -> np.ndarray:
        with suppress(DataError):  # Raised from here, TensorFlow would print its traceback.
            return mask_values(np.asarray(content, object).item(), by_colour).astype(np.int32)
        return np.zeros(0, np.int32)

    branches = {
        Way.GREY: lambda: channels(1)[0],
        Way.DEEP_GREY: lambda: channels(1, tf.uint16)[0],
        Way.RGB: lambda: _of_channels(tf, *channels(3)),
        Way.DEEP_RGB: lambda: channels(3, tf.uint16)[0],
        Way.RGBA: lambda: _of_layer(tf, *channels(4)),
        Way.JPEG: lambda: tf.cast(tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE")[..., 1], tf.int32),
        Way.PILLOW: lambda: tf.numpy_function(with_pillow, [data], tf.int32, stateful=False),
        Way.PALETTE: palette,
    }
    used = sorted(ways or {Way.GREY})
    values = tf.switch_case(tf.reduce_sum(tf.cast(way > used, tf.int32)), [branches[each] for each in used])
    return tf.ensure_shape(values, [None, None])


def png_chunk(name: bytes, content: bytes) -> bytes:
    return len(content).to_bytes(4) + name + content + zlib.crc32(name + content).to_bytes(4)


_GREY_PALETTE = png_chunk(b"PLTE", bytes(np.arange(256, dtype=np.uint8).repeat(3)))


def _pixels_start(png: bytes) -> int:
    start = PNG_HEADER
    while start < len(png) and png[start + 4 : start + 8] != b"IDAT":
        start += 12 + int.from_bytes(png[start : start + 4])
    return start


def _has_layers(tiff: Image.Image) -> bool:
    """Returns whether a second page is as large as the first. A smaller one is a preview."""
    size = tiff.size
    tiff.seek(1)
    found = tiff.size == size
    tiff.seek(0)
    return found


def _of_image(image: Image.Image) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns the values of an image of 8 bits or fewer, and its palette."""
    if image.mode == "P":
        values, colours = np.asarray(image), image.getpalette() or []
        return values, _of_pixels(np.reshape(colours + [0] * (768 - len(colours)), (256, 3)))
    image.info.pop("transparency", None)
    if image.mode in ("1", "L"):
        return np.asarray(image.convert("L")), None
    if image.has_transparency_data:
        return _of_layer(np, *np.moveaxis(np.asarray(image.convert("RGBA"), np.int32), -1, 0)), None
    return _of_pixels(np.asarray(image.convert("RGB"))), None


def _of_jpeg(image: Image.Image) -> np.ndarray:
    if image.mode == "L":
        return np.asarray(image)
    red, green, blue = (np.asarray(band, np.int16) for band in image.convert("RGB").split())
    if max(np.abs(red - green).max(), np.abs(blue - green).max()) > JPEG_TINT:
        raise DataError("the mask is a JPEG in colour, whose compression has blended the classes; export it as PNG")
    return green


def _of_numbers(numbers: np.ndarray) -> np.ndarray:
    """Returns the values of an image of more than 8 bits."""
    if numbers.ndim == 3 and np.ptp(numbers, axis=2).any():
        raise DataError("the mask has 16-bit colours; save ids in one channel, or colours in 8 bits")
    numbers = numbers[..., 0] if numbers.ndim == 3 else numbers
    if numbers.dtype.kind == "f" and not (np.isfinite(numbers) & (numbers == np.round(numbers))).all():
        raise DataError("the mask holds fractions or NaN, which are no classes; save whole numbers")
    if int(numbers.max()) >= COLOUR:
        raise DataError(f"the mask holds {numbers.max()}, which is too large for an id")
    return np.maximum(numbers.astype(np.int32), NEGATIVE)


def _of_pixels(pixels: np.ndarray) -> np.ndarray:
    return _of_channels(np, *(pixels[..., channel].astype(np.int32) for channel in range(3)))


def _of_channels(library: Any, red: Any, green: Any, blue: Any) -> Any:
    """Returns the values of int32 colours. `library` is NumPy or TensorFlow."""
    return library.where((red == green) & (green == blue), red, COLOUR + (red * 256 + green) * 256 + blue)


def _of_layer(library: Any, red: Any, green: Any, blue: Any, alpha: Any) -> Any:
    """Returns the values of a layer that may be transparent, where it is 0. Black or white paint is its alpha."""
    least, most = (np.min, np.max) if library is np else (tf.reduce_min, tf.reduce_max)
    values = _of_channels(library, red, green, blue)
    painted = library.where(alpha > 0, values, 0)
    is_plain = (most(painted) == 0) | (most(library.where(alpha > 0, abs(values - WHITE), 0)) == 0)
    shown = library.where(is_plain & (least(alpha) == 0), alpha, painted)
    # Zeros beside a drawing are no alpha. Beside one colour they are an empty layer.
    return library.where((most(alpha) == 0) & (least(values) < most(values)), values, shown)
