"""An image of any shape on a grey canvas of one size, with its target. Nothing is stretched."""

import math
from dataclasses import dataclass

import tensorflow as tf

from ..targets import Example, Warp, warped
from .base import SPARE, Transform
from .geometry import GREY, Size, between, fitted_size, mirror, placed, share_of, to_bytes
from .resampling import Resampling, resize

CONTRAST, BRIGHTNESS = 0.2, 20.0  # How far training changes them: as a share, and in pixel values.


def letterbox(pixels: tf.Tensor, size: Size, how: Resampling) -> tf.Tensor:
    """Returns one image, as large as fits, in the top left corner of the canvas."""
    return placed(to_bytes(resize(pixels, _inner(pixels, size), how)), tf.zeros([2], tf.int32), size)


def _inner(pixels: tf.Tensor, size: Size) -> tf.Tensor:
    return tf.stack(fitted_size(tf.shape(pixels)[0], tf.shape(pixels)[1], size))


@dataclass(frozen=True)
class Letterbox(Transform):
    """The whole image, as large as fits in `size`. `extent` is the share of the canvas that it fills."""

    size: Size
    max_boxes: int = 0

    @property
    def needed_side(self) -> int:
        return SPARE * max(self.size)

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        extent = share_of(_inner(pixels, self.size), self.size)
        moved = warped(notes, Warp(self.size, extent=extent, max_objects=self.max_boxes))
        return moved | {"image": letterbox(pixels, self.size, self.resampling), "extent": extent}


@dataclass(frozen=True)
class ScaledCrop(Transform):
    """With `crop`, the image is up to `zoom` times larger or smaller than fits, lies anywhere, and is relit."""

    size: Size
    max_boxes: int = 0
    flip: bool = True
    crop: bool = True
    zoom: float = 1.4
    keep_ignored: bool = True  # Otherwise the data's ignored boxes are dropped, and become background.

    @property
    def needed_side(self) -> int:
        return math.ceil(max(SPARE, self.zoom) * max(self.size))

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        inner, corner = _inner(pixels, self.size), tf.zeros([2], tf.int32)
        if self.crop:
            scale = tf.exp(between(draws[1], -1, 1) * math.log(self.zoom))
            inner = tf.maximum(1, tf.cast(tf.round(tf.cast(inner, tf.float32) * scale), tf.int32))
            corner = tf.cast(tf.round(draws[2:4] * tf.cast(self.size - inner, tf.float32)), tf.int32)
        values = resize(pixels, inner, self.resampling)
        if self.crop:
            gain, shift = 1 + between(draws[4], -CONTRAST, CONTRAST), between(draws[5], -BRIGHTNESS, BRIGHTNESS)
            values = tf.clip_by_value(values * gain + (GREY * (1 - gain) + shift), 0, 255)
        flipped = draws[0] < (0.5 if self.flip else 0.0)
        start, extent = share_of(corner, self.size), share_of(inner, self.size)
        warp = Warp(self.size, None, None, flipped, start, extent, self.max_boxes, self.keep_ignored)
        return warped(notes, warp) | {"image": placed(mirror(to_bytes(values), flipped), corner, self.size)}
