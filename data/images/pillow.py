"""Decodes images with Pillow. This defines the pixels that the traced decoders must match."""

import io
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from ..errors import DataError
from ..limits import MAX_IMAGE_BYTES, MAX_PIXELS, check_bytes

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
BACKGROUNDS = {"white": 255, "black": 0, "grey": 128}
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Our own pixel limit applies, and flaws in metadata do not matter to training.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")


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
    with _opened(data) as image:
        turn = _TO_UPRIGHT.get(_orientation(image))
        image.load()
        opacity = None if conversion.alpha == "drop" else _opacity(image)
        if deep is None or not conversion.pixel_range:
            rgb = _to_rgb(image)
        else:
            rgb = Image.fromarray(stretch(deep, *conversion.pixel_range)).convert("RGB")
        if opacity is not None:
            blended = over_background(np.asarray(rgb, np.int32), opacity, conversion.alpha)
            rgb = Image.fromarray(blended.astype(np.uint8))
        return np.asarray(rgb if turn is None else rgb.transpose(turn))


def over_background(colours: Any, opacity: Any, background: str) -> Any:
    """Blends colours over a background. It takes int32 arrays or tensors, from 0 to 255."""
    return (colours * opacity + BACKGROUNDS[background] * (255 - opacity) + 127) // 255


def stretch(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Maps the range from `low` to `high` to bytes. What lies outside the range is clipped, and NaN is 0."""
    shares = np.clip(np.nan_to_num((values.astype(np.float32) - low) / (high - low)), 0, 1)
    return np.rint(255 * shares).astype(np.uint8)


def deep_values(data: bytes) -> np.ndarray | None:
    """Returns the values, grey or RGB, of an image with more than 8 bits; None for any other."""
    with _opened(data) as image:
        if _is_deep(image):
            return np.asarray(image)
        layouts = [tile.args if isinstance(tile.args, tuple) else (tile.args,) for tile in image.tile]
        if not (layouts and all(re.fullmatch(r"RGB[AX]?;16[BLN]", str(layout[0])) for layout in layouts)):
            return None
        # Pillow keeps only the high byte of a 16-bit colour. Told the other byte order, it gives the low one.
        swapped = [(mode[:-1] + ("L" if mode[-1] == "B" else "B"), *rest) for mode, *rest in layouts]
        image.tile = [tile._replace(args=args) for tile, args in zip(image.tile, swapped, strict=True)]
        low = np.asarray(image)[..., :3]
    with _opened(data) as image:
        return np.asarray(image, np.uint16)[..., :3] << 8 | low


def rgba_values(data: bytes) -> np.ndarray | None:
    """Returns the bytes, as stored, of an image that may be transparent; None for any other."""
    with _opened(data) as image:
        return np.asarray(image.convert("RGBA")) if image.has_transparency_data and not _is_deep(image) else None


def upright_size(data: bytes | np.ndarray | str | os.PathLike[str]) -> tuple[int, int]:
    """Returns the height and width that `decode_pixels` would give, from the header alone."""
    if isinstance(data, np.ndarray):
        return data.shape[0], data.shape[1]
    with _opened(data) as image:
        return (image.width, image.height) if _orientation(image) >= 5 else (image.height, image.width)


@contextmanager
def _opened(data: bytes | str | os.PathLike[str]) -> Iterator[ImageFile.ImageFile]:
    try:
        size = len(data) if isinstance(data, bytes) else os.path.getsize(data)
        if size == 0:
            raise DataError("the file is empty")
        check_bytes(size, MAX_IMAGE_BYTES, "the file")
        with Image.open(io.BytesIO(data) if isinstance(data, bytes) else data, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except DataError:
        raise
    except Image.DecompressionBombError:
        raise DataError(f"the image is over the limit of {MAX_PIXELS:,} pixels; shrink it") from None
    except UnidentifiedImageError:
        raise DataError(_what_it_is(data if isinstance(data, bytes) else b"")) from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged input.
        if isinstance(error, OSError) and error.strerror:
            raise DataError(f"cannot read the file: {error.strerror}") from None
        raise DataError(f"the image is damaged or cut short: {error}") from None


def _what_it_is(data: bytes) -> str:
    start = data[:64].lstrip().lower()
    if start.startswith((b"<!doctype html", b"<html")):
        return "this is a web page, not an image; its download probably failed"
    if start.startswith(b"version https://git-lfs"):
        return "this is a Git LFS pointer, not an image; run `git lfs pull`"
    if start[4:10] in (b"ftyphe", b"ftypmi"):
        return "HEIC images are not read; convert them to JPEG"
    return "not a JPEG, PNG, WebP, BMP, GIF or TIFF image, or its header is damaged"


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself.
        return 1
    try:
        # The base method, because PNG's own decodes the whole image to look for late metadata.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except Exception:  # Viewers show an image with broken metadata as it is stored.
        return 1
    return int(orientation) if orientation in _TO_UPRIGHT else 1


def _is_deep(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def _opacity(image: Image.Image) -> np.ndarray | None:
    if not image.has_transparency_data:
        return None
    if _is_deep(image):  # One value is named as transparent.
        return 255 * (np.asarray(image) != image.info["transparency"]).astype(np.int32)[..., None]
    return np.asarray(image.convert("RGBA"), np.int32)[..., 3:]


def _to_rgb(image: Image.Image) -> Image.Image:
    if _is_deep(image):
        values = np.asarray(image)
        top = 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= top):
            known = values[np.isfinite(values)]
            low, high = (known.min(), known.max()) if known.size else (0, top)
            raise DataError(
                f"its values are not all within 0 to {top}; give the range that matters, such as "
                f"--pixel_range={low:g},{high if high > low else low + 1:g}"
            )
        image = Image.fromarray((np.rint(values * 255) if image.mode == "F" else values >> 8).astype(np.uint8))
    image.info.pop("transparency", None)
    return image if image.mode == "RGB" else image.convert("RGB")
