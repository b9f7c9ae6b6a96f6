"""An image of any shape on a grey canvas of one size, with its boxes. Nothing is stretched."""

import math
from dataclasses import dataclass

import tensorflow as tf

from .base import Example, Transform
from .boxes import KEPT_SHARE, in_corner, mirror_boxes, padded_boxes, share_inside
from .geometry import GREY, Size, between, fitted_size, mirror, placed, to_bytes
from .resampling import Resampling, resize

CONTRAST, BRIGHTNESS = 0.2, 20.0  # How far training changes them: as a share, and in pixel values.


def letterbox(pixels: tf.Tensor, size: Size, how: Resampling) -> tf.Tensor:
    """One image, as large as fits, in the top left corner."""
    inner = tf.stack(fitted_size(tf.shape(pixels)[0], tf.shape(pixels)[1], size))
    return placed(to_bytes(resize(pixels, inner, how)), tf.zeros([2], tf.int32), size)


@dataclass(frozen=True)
class Letterbox(Transform):
    """The whole image, as large as fits in `size`. `extent` is the share of the canvas that it fills."""

    size: Size
    max_boxes: int

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        inner = tf.stack(fitted_size(tf.shape(pixels)[0], tf.shape(pixels)[1], self.size))
        extent = tf.cast(inner, tf.float32) / self.size
        return {**in_corner(notes, extent, self.max_boxes), "image": letterbox(pixels, self.size, self.resampling)}


@dataclass(frozen=True)
class ScaledCrop(Transform):
    """With `crop`, the image is up to `zoom` times larger or smaller than fits, lies anywhere, and changes its light.

    A box that the edge cuts down to a sliver is marked as ignored: it is neither an object nor background.
    """

    size: Size
    max_boxes: int
    flip: bool = True
    crop: bool = True
    zoom: float = 1.4
    keep_ignored: bool = True  # Otherwise the data's ignored boxes are dropped, and become background.

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        inner = tf.stack(fitted_size(tf.shape(pixels)[0], tf.shape(pixels)[1], self.size))
        corner = tf.zeros([2], tf.int32)
        if self.crop:
            scale = tf.exp(between(draws[1], -1, 1) * math.log(self.zoom))
            inner = tf.maximum(1, tf.cast(tf.round(tf.cast(inner, tf.float32) * scale), tf.int32))
            corner = tf.cast(tf.round(draws[2:4] * tf.cast(self.size - inner, tf.float32)), tf.int32)
        values = resize(pixels, inner, self.resampling)
        if self.crop:
            gain, shift = 1 + between(draws[4], -CONTRAST, CONTRAST), between(draws[5], -BRIGHTNESS, BRIGHTNESS)
            values = tf.clip_by_value(values * gain + (GREY * (1 - gain) + shift), 0, 255)
        flipped = draws[0] < (0.5 if self.flip else 0.0)
        image = placed(mirror(to_bytes(values), flipped), corner, self.size)

        boxes = mirror_boxes(tf.clip_by_value(notes["boxes"], 0, 1), flipped)
        extent, start = (tf.tile(tf.cast(pair, tf.float32) / self.size, [2]) for pair in (inner, corner))
        boxes = boxes * extent + start
        seen = share_inside(boxes, tf.constant([0.0, 0, 1, 1]))
        kept = (seen > 0) & (~notes["ignored"] | self.keep_ignored)
        moved = {"boxes": tf.clip_by_value(boxes, 0, 1), "ignored": notes["ignored"] | (seen < KEPT_SHARE)}
        return {**padded_boxes(notes | moved, kept, self.max_boxes), "image": image}
