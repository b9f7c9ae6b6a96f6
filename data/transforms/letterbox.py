"""An image of any shape on a grey canvas of one size, with its boxes. Nothing is stretched."""

import math
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from keras import ops

from .base import Example, Transform
from .boxes import KEPT_SHARE, in_corner, mirror_boxes, padded_boxes, share_inside
from .geometry import Size, between, mirror, resize, to_bytes

GREY = 128
CONTRAST, BRIGHTNESS = 0.2, 20.0  # How far training changes them: as a share, and in pixel values.


def fitted_size(height: Any, width: Any, size: Size) -> tuple[Any, Any]:
    """The largest size of this shape within `size`. In whole numbers, so that every runtime agrees."""
    rows, columns = (height * size[1] + width // 2) // width, (width * size[0] + height // 2) // height
    return ops.maximum(ops.minimum(rows, size[0]), 1), ops.maximum(ops.minimum(columns, size[1]), 1)


def letterbox(pixels: tf.Tensor, size: Size) -> tf.Tensor:
    """One image, as large as fits, in the top left corner."""
    inner = tf.stack(fitted_size(tf.shape(pixels)[0], tf.shape(pixels)[1], size))
    return _placed(to_bytes(resize(pixels, inner)), tf.zeros([2], tf.int32), size)


@dataclass(frozen=True)
class Letterbox(Transform):
    """The whole image, as large as fits in `size`. `extent` is the share of the canvas that it fills."""

    size: Size
    max_boxes: int

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        inner = tf.stack(fitted_size(tf.shape(pixels)[0], tf.shape(pixels)[1], self.size))
        extent = tf.cast(inner, tf.float32) / self.size
        return {**in_corner(notes, extent, self.max_boxes), "image": letterbox(pixels, self.size)}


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
        values = resize(pixels, inner)
        if self.crop:
            gain, shift = 1 + between(draws[4], -CONTRAST, CONTRAST), between(draws[5], -BRIGHTNESS, BRIGHTNESS)
            values = tf.clip_by_value(values * gain + (GREY * (1 - gain) + shift), 0, 255)
        flipped = draws[0] < (0.5 if self.flip else 0.0)
        image = _placed(mirror(to_bytes(values), flipped), corner, self.size)

        boxes = mirror_boxes(tf.clip_by_value(notes["boxes"], 0, 1), flipped)
        extent, start = (tf.tile(tf.cast(pair, tf.float32) / self.size, [2]) for pair in (inner, corner))
        boxes = boxes * extent + start
        seen = share_inside(boxes, tf.constant([0.0, 0, 1, 1]))
        kept = (seen > 0) & (~notes["ignored"] | self.keep_ignored)
        moved = {"boxes": tf.clip_by_value(boxes, 0, 1), "ignored": notes["ignored"] | (seen < KEPT_SHARE)}
        return {**padded_boxes(notes | moved, kept, self.max_boxes), "image": image}


def _placed(pixels: tf.Tensor, corner: tf.Tensor, size: Size) -> tf.Tensor:
    """`corner` is where the image's own lies on the canvas, and may be outside it. Whole rows of bytes move fastest."""
    rows = tf.reshape(pixels, [tf.shape(pixels)[0], -1])
    corner, canvas = corner * [1, 3], tf.constant([size[0], 3 * size[1]])
    before, skipped = tf.maximum(corner, 0), tf.maximum(-corner, 0)
    shown = tf.minimum(tf.shape(rows) - skipped, canvas - before)
    margins = tf.stack([before, canvas - before - shown], 1)
    return tf.reshape(tf.pad(tf.slice(rows, skipped, shown), margins, constant_values=GREY), [*size, 3])
