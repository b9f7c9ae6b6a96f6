"""Opens image files with Pillow, within the limits, and says what is wrong with those that fail."""

import io
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from ..errors import DataError
from ..limits import MAX_IMAGE_BYTES, MAX_PIXELS, check_bytes

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
TO_UPRIGHT = {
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


@contextmanager
def opened(data: bytes | str | os.PathLike[str]) -> Iterator[ImageFile.ImageFile]:
    """Opens a file or its bytes. Whatever fails while it is open becomes a `DataError` with the cause."""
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


def orientation_of(image: Image.Image) -> int:
    """Returns the EXIF orientation that is still to be applied, from 1 to 8."""
    if image.format == "TIFF":  # Pillow turns these itself.
        return 1
    try:
        # The base method, because PNG's own decodes the whole image to look for late metadata.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except Exception:  # Viewers show an image with broken metadata as it is stored.
        return 1
    return int(orientation) if orientation in TO_UPRIGHT else 1


def is_deep(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def deep_values(data: bytes) -> np.ndarray | None:
    """Returns the values, grey or RGB, of an image with more than 8 bits; None for any other."""
    with opened(data) as image:
        if is_deep(image):
            return np.asarray(image)
        layouts = [tile.args if isinstance(tile.args, tuple) else (tile.args,) for tile in image.tile]
        if not (layouts and all(re.fullmatch(r"RGB[AX]?;16[BLN]", str(layout[0])) for layout in layouts)):
            return None
        # Pillow keeps only the high byte of a 16-bit colour. Told the other byte order, it gives the low one.
        swapped = [(mode[:-1] + ("L" if mode[-1] == "B" else "B"), *rest) for mode, *rest in layouts]
        image.tile = [tile._replace(args=args) for tile, args in zip(image.tile, swapped, strict=True)]
        low = np.asarray(image)[..., :3]
    with opened(data) as image:
        return np.asarray(image, np.uint16)[..., :3] << 8 | low
