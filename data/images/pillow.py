"""Decodes images with Pillow. This defines the pixels that the traced decoders must match."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from ..errors import DataError
from ..io.pictures import TO_UPRIGHT, deep_values, is_deep, opened, orientation_of

BACKGROUNDS = {"white": 255, "black": 0, "grey": 128}


@dataclass(frozen=True)
class Conversion:
    """How an image's values become 8-bit RGB."""

    alpha: str = "drop"  # The ground behind transparent pixels. `drop` shows the colours under them.
    pixel_range: tuple[float, float] | None = None  # The values of a 16-bit or float image that become 0 and 255.


AS_STORED, ON_WHITE = Conversion(), Conversion("white")


def decode_pixels(data: bytes | np.ndarray, conversion: Conversion = AS_STORED) -> np.ndarray:
    """Decodes an image to upright uint8 [height, width, 3]. An animation gives its first frame."""
    if isinstance(data, np.ndarray):
        return np.repeat(data, 3, axis=2) if data.shape[2] == 1 else data
    deep = deep_values(data) if conversion.pixel_range else None
    with opened(data) as image:
        return pixels_of(image, conversion, deep)


def pixels_of(image: Image.Image, conversion: Conversion, deep: np.ndarray | None = None) -> np.ndarray:
    """Returns what `decode_pixels` does, of an open image, which it may change. `deep` are its `deep_values`."""
    turn = TO_UPRIGHT.get(orientation_of(image))
    image.load()
    opacity = None if conversion.alpha == "drop" else _opacity(image)
    if deep is not None or is_deep(image):
        image = Image.fromarray(levels_of(np.asarray(image) if deep is None else deep, conversion.pixel_range))
    image.info.pop("transparency", None)
    rgb = image if image.mode == "RGB" else image.convert("RGB")
    if opacity is not None:
        blended = over_background(np.asarray(rgb, np.int32), opacity, conversion.alpha)
        rgb = Image.fromarray(blended.astype(np.uint8))
    return np.asarray(rgb if turn is None else rgb.transpose(turn))


def levels_of(values: np.ndarray, pixel_range: tuple[float, float] | None) -> np.ndarray:
    """Maps floats or deep integers to bytes. Without a `pixel_range`, they must be from 0 to 1, or of 16 bits."""
    if pixel_range:
        return stretch(values, *pixel_range)
    top = 1 if values.dtype.kind == "f" else 65535
    if not (values.min() >= 0 and values.max() <= top):
        known = values[np.isfinite(values)]
        low, high = (known.min(), known.max()) if known.size else (0, top)
        raise DataError(
            f"its values are not all within 0 to {top}; give the range that matters, such as "
            f"--pixel_range={low:g},{high if high > low else low + 1:g}"
        )
    return (np.rint(values * 255) if top == 1 else values >> 8).astype(np.uint8)


def over_background(colours: Any, opacity: Any, background: str) -> Any:
    """Blends colours over a background. It takes int32 arrays or tensors, from 0 to 255."""
    return (colours * opacity + BACKGROUNDS[background] * (255 - opacity) + 127) // 255


def stretch(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Maps the range from `low` to `high` to bytes. What lies outside the range is clipped, and NaN is 0."""
    shares = np.clip(np.nan_to_num((values.astype(np.float32) - low) / (high - low)), 0, 1)
    return np.rint(255 * shares).astype(np.uint8)


def rgba_values(data: bytes) -> np.ndarray | None:
    """Returns the bytes, as stored, of an image that may be transparent; None for any other."""
    with opened(data) as image:
        return np.asarray(image.convert("RGBA")) if image.has_transparency_data and not is_deep(image) else None


def upright_size(data: bytes | np.ndarray | str | os.PathLike[str]) -> tuple[int, int]:
    """Returns the height and width that `decode_pixels` would give, from the header alone."""
    if isinstance(data, np.ndarray):
        return data.shape[0], data.shape[1]
    with opened(data) as image:
        return (image.width, image.height) if orientation_of(image) >= 5 else (image.height, image.width)


def _opacity(image: Image.Image) -> np.ndarray | None:
    if not image.has_transparency_data:
        return None
    if is_deep(image):  # One value is named as transparent.
        return 255 * (np.asarray(image) != image.info["transparency"]).astype(np.int32)[..., None]
    return np.asarray(image.convert("RGBA"), np.int32)[..., 3:]
