"""Images that a program hands over: arrays, Pillow's images and files' bytes. Each gives the pixels of its file."""

import threading
from dataclasses import replace

import numpy as np
from PIL import Image

from ..errors import DataError
from ..io.pictures import deep_values, is_deep
from ..limits import MAX_PIXELS
from .blank import BLANK_SPREAD, DARK_LEVEL
from .pillow import BACKGROUNDS, Conversion, decode_pixels, levels_of, pixels_of

Given = bytes | np.ndarray | Image.Image
MOST_CHANNELS = 4
PLAIN_MODES = {"La": "LA", "RGBa": "RGBA", "RGBX": "RGB"}  # No file has the first of each.

_loading = threading.Lock()  # Pillow reads an image on its first use, which two threads must not share.


def pixels_from(image: Given, conversion: Conversion, *, accept_blank: bool = False) -> np.ndarray:
    """Returns upright uint8 [height, width, 1 or 3], and leaves the image as it is.

    Raises `DataError` if it is no image, if its form is ambiguous, or if the conversion hides what it shows.
    """
    if isinstance(image, np.ndarray):
        image = _with_channels(image)
        if image.dtype == np.uint8 and image.shape[2] in (1, 3):
            return image
    elif isinstance(image, Image.Image):
        image = _loaded(image)
    pixels = _converted(image, conversion)
    if not accept_blank and (brightest := pixels.max()) <= max(DARK_LEVEL, int(pixels.min()) + BLANK_SPREAD):
        _refuse_hidden(image, conversion, is_blank=brightest - pixels.min() <= BLANK_SPREAD)
    return pixels


def _converted(image: Given, conversion: Conversion) -> np.ndarray:
    if isinstance(image, bytes):
        return decode_pixels(image, conversion)
    return _of_array(image, conversion) if isinstance(image, np.ndarray) else pixels_of(image.copy(), conversion)


def _deep_values(image: Given) -> np.ndarray | None:
    """Returns the colours of an image that has more than 8 bits; None for any other."""
    if isinstance(image, bytes):
        return deep_values(image)
    if isinstance(image, np.ndarray):
        return None if image.dtype == np.uint8 else _colours(image)
    return np.asarray(image) if is_deep(image) else None


def _loaded(image: Image.Image) -> Image.Image:
    _check_size(image.height, image.width)
    try:
        with _loading:
            image.load()
        return image.convert(PLAIN_MODES[image.mode]) if image.mode in PLAIN_MODES else image
    except Exception as error:  # Pillow's decoders raise many kinds on damaged input.
        raise DataError(f"the image is damaged, or its file was closed before it was read: {error}") from None


def _with_channels(array: np.ndarray) -> np.ndarray:
    """Returns an array as [height, width, channels], with bytes in place of booleans."""
    shaped = array[..., None] if array.ndim == 2 else array
    if shaped.ndim != 3 or shaped.shape[2] > MOST_CHANNELS:
        is_planar = array.ndim == 3 and len(array) <= MOST_CHANNELS
        remedy = "if its channels come first, pass np.moveaxis(array, 0, -1)" if is_planar else "give several as a list"
        raise DataError(f"its shape is {array.shape}, not (height, width) or (height, width, 1 to 4); {remedy}")
    if array.dtype.kind not in "biuf":
        raise DataError(f"it holds {array.dtype}, not numbers")
    _check_size(*shaped.shape)
    return shaped * np.uint8(255) if array.dtype == bool else shaped


def _check_size(height: int, width: int, channels: int = 1) -> None:
    if not (channels and 0 < height * width <= MAX_PIXELS):
        raise DataError(f"it has {height * width * bool(channels):,} pixels; give from 1 to {MAX_PIXELS:,}")


def _colours(array: np.ndarray) -> np.ndarray:
    """Returns the channels other than alpha."""
    return array[..., : 1 if array.shape[2] < 3 else 3]


def _of_array(array: np.ndarray, conversion: Conversion) -> np.ndarray:
    if array.dtype != np.uint8:
        is_float = array.dtype.kind == "f"
        values = array.astype(np.float32 if is_float else np.promote_types(array.dtype, np.uint16), copy=False)
        try:
            array = levels_of(_colours(values), conversion.pixel_range)
        except DataError as error:
            raise DataError(f"{error}. If they are bytes, cast them to uint8 instead") from None
        if values.shape[2] in (1, 3):
            return array
        array = np.dstack([array, _opacity(values[..., -1])])
    return pixels_of(Image.fromarray(array), conversion)


def _opacity(values: np.ndarray) -> np.ndarray:
    """Returns an alpha channel in bytes. The pixel range is that of the colours, so its own must be plain."""
    top = 1 if values.dtype.kind == "f" else 65535
    if not (values.min() >= 0 and values.max() <= top) or (top > 1 and 0 < values.max() < 256):
        raise DataError(f"its last channel is taken for alpha, but does not run from 0 to {top}; cast it to uint8")
    return levels_of(values, None)


def _refuse_hidden(image: Given, conversion: Conversion, *, is_blank: bool) -> None:
    """Raises if another setting would show an image that came out dark or blank, as `blank.py` does of data sets."""
    deep, anyway = _deep_values(image), "If it is right as it is, pass --accept=blank"
    if deep is not None and len(known := deep[np.isfinite(deep)]) and known.min() < known.max():
        low, high = known.min(), known.max()
        raise DataError(
            f"it comes out dark or blank, since its {deep.dtype} values run from {low:g} to {high:g}. Cast bytes to "
            f"uint8, or give the range that matters, such as --pixel_range={low:g},{high:g}. {anyway}"
        )
    others = (replace(conversion, alpha=alpha) for alpha in (*BACKGROUNDS, "drop") if is_blank)
    if alpha := next((other.alpha for other in others if np.ptp(_converted(image, other)) > BLANK_SPREAD), None):
        raise DataError(f"it comes out blank; it is transparent, and --alpha={alpha} shows it. {anyway}")
