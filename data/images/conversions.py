"""Finds the pixel range and the ground behind transparency that show what a sample of images holds."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from .pillow import BACKGROUNDS

TOPS = (1, 255, 1023, 4095, 16383, 65535)  # Shares, and 8 to 16 bits.
LEAST_FILL = 0.5
# So few pixels at either end are dead or hot ones, if all the others fill so little of the span.
STRAY_SHARE, STRAY_FILL = 0.001, 1 / 16
LOOKED_AT = 2**16  # Values of an image.
VISIBLE = 32  # Levels by which a colour must differ from the ground.
LEAST_TRANSPARENT = 0.01


def range_for(images: Iterable[np.ndarray], usual_tops: Collection[int]) -> tuple[float, float] | None:
    """Returns the values that should become 0 and 255, or None if reading up to one of `usual_tops` does that.

    It is the bit depth that holds the values, or their own span where they fill less than half of that.
    """
    shares = (STRAY_SHARE, 1 - STRAY_SHARE)
    ends = np.array([(image.min(), *np.quantile(_some(image.ravel()), shares), image.max()) for image in images], float)
    if not len(ends) or not np.isfinite(ends).all():  # Decoding refuses NaN, and names the flag.
        return None
    (least, low), (high, most) = ends[:, :2].min(0), ends[:, 2:].max(0)
    if 0 < high - low < STRAY_FILL * (most - least):
        least, most = low, high
    top = next((top for top in TOPS if least >= 0 and most <= top * 1.001), None)
    if least < most and (top is None or most - least < LEAST_FILL * top):
        room = (most - least) / 16  # For the images that were not sampled.
        return float(np.float32(least - room if least < 0 else max(0, least - room))), float(np.float32(most + room))
    return None if top is None or top in usual_tops else (0.0, float(top))


def ground_for(images: Iterable[np.ndarray]) -> str:
    """Gets RGBA bytes, and returns the --alpha that hides the fewest images. White comes first."""
    pixels = [_some(image.reshape(-1, 4)).astype(np.int32) for image in images]
    pixels = [each for each in pixels if np.mean(each[:, 3] < 255) >= LEAST_TRANSPARENT]
    if pixels and not any(each[:, 3].any() for each in pixels) and any(np.ptp(each[:, :3]) for each in pixels):
        return "drop"  # A fourth channel of zeros is no mask.
    return min(BACKGROUNDS, key=lambda ground: _hidden(pixels, BACKGROUNDS[ground]))


def _hidden(images: Sequence[np.ndarray], ground: int) -> int:
    """Counts the images that are mostly of the ground's colour."""
    lost = (np.abs(image[:, :3] - ground).max(1) < VISIBLE for image in images)
    return sum(2 * image[where, 3].sum() > image[:, 3].sum() for image, where in zip(images, lost, strict=True))


def _some(values: np.ndarray) -> np.ndarray:
    if len(values) > LOOKED_AT:
        values = values[np.random.default_rng(0).integers(0, len(values), LOOKED_AT)]
    return values.astype(np.float64)
