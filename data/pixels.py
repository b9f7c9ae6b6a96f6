"""Decodes pictures with Pillow. This defines the pixels that the traced decoders must match."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from .errors import DataError
from .limits import MAX_IMAGE_BYTES, MAX_PIXELS, check_bytes

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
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


def decode_pixels(data: bytes | np.ndarray) -> np.ndarray:
    """Upright uint8 [height, width, 3]. Alpha is dropped, and an animation gives its first frame."""
    if isinstance(data, np.ndarray):
        return np.repeat(data, 3, axis=2) if data.shape[2] == 1 else data
    with _opened(data) as image:
        turn = _TO_UPRIGHT.get(_orientation(image))
        image.load()
        rgb = _to_rgb(image)
        return np.asarray(rgb if turn is None else rgb.transpose(turn))


def upright_size(data: bytes | np.ndarray | str | os.PathLike[str]) -> tuple[int, int]:
    """The height and width that `decode_pixels` would give, from the header alone."""
    if isinstance(data, np.ndarray):
        return data.shape[0], data.shape[1]
    with _opened(data) as image:
        return (image.width, image.height) if _orientation(image) >= 5 else (image.height, image.width)


@contextmanager
def _opened(data: bytes | str | os.PathLike[str]) -> Iterator[Image.Image]:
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
        raise DataError(f"the picture is over the limit of {MAX_PIXELS:,} pixels; shrink it") from None
    except UnidentifiedImageError:
        raise DataError(_what_it_is(data if isinstance(data, bytes) else b"")) from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged input.
        if isinstance(error, OSError) and error.strerror:
            raise DataError(f"cannot read the file: {error.strerror}") from None
        raise DataError(f"the picture is damaged or cut short: {error}") from None


def _what_it_is(data: bytes) -> str:
    start = data[:64].lstrip().lower()
    if start.startswith((b"<!doctype html", b"<html")):
        return "this is a web page, not a picture; its download probably failed"
    if start.startswith(b"version https://git-lfs"):
        return "this is a Git LFS pointer, not a picture; run `git lfs pull`"
    if start[4:10] in (b"ftyphe", b"ftypmi"):
        return "HEIC pictures are not read; convert them to JPEG"
    return "not a JPEG, PNG, WebP, BMP, GIF or TIFF picture, or its header is damaged"


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself.
        return 1
    try:
        # The base method, because PNG's own decodes the whole picture to look for late metadata.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except Exception:  # Viewers show a picture with broken metadata as it is stored.
        return 1
    return int(orientation) if orientation in _TO_UPRIGHT else 1


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        top = 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= top):
            raise DataError(f"its values run from {values.min()} to {values.max()}, outside 0 to {top}; rescale them")
        image = Image.fromarray((np.rint(values * 255) if image.mode == "F" else values >> 8).astype(np.uint8))
    image.info.pop("transparency", None)
    return image if image.mode == "RGB" else image.convert("RGB")
