"""An image of any shape on a grey canvas of one size, with its target. Nothing is stretched."""

import math
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from ..targets import Example, Target, Warp, warped
from ..targets.stackable import on_canvas
from .base import SPARE, Transform
from .geometry import GREY, Placement, Size, between, fitted_size, for_pixels, log_between, placed, share_of, to_bytes
from .resampling import Resampling, resize

CONTRAST, BRIGHTNESS = 0.2, 20.0  # How far training changes them: as a share, and in pixel values.
NEARLY = 1.25  # Shrinking all images by less than this would save little, and only blur them.
LEAST_FILL = 1 / 8  # Of a canvas, by the mean image.
DIGITS = (2**16, 2**8, 1)  # A pixel's three bytes, as one number.


def letterbox(pixels: tf.Tensor, size: Size, how: Resampling) -> tf.Tensor:
    """Returns one image, as large as fits, in the top left corner of the canvas."""
    return placed(to_bytes(resize(pixels, _inner(pixels, size), how)), tf.zeros([2], tf.int32), size)


def canvas_for(sizes: np.ndarray, size: Size, zoom: float, shrink_to: int = 0) -> Size | None:
    """Returns a size that holds each of these images with all the detail that `zoom` shows of it in `size`.

    Returns None if a few large images would make it mostly padding.
    """
    sizes, shown = np.maximum(sizes, 1), np.multiply(size, zoom)
    if shrink_to:
        sizes = sizes * np.minimum(1, shrink_to / sizes.min(1, keepdims=True))
    if (sizes > NEARLY * shown).any():
        sizes = sizes * np.minimum(1, (shown / sizes).min(1, keepdims=True))
    height, width = np.ceil(sizes.max(0).round(3)).astype(int).tolist()
    return (height, width) if sizes.prod(1, float).mean() >= LEAST_FILL * height * width else None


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
    """With `crop`, the image is up to `zoom` times larger or smaller than fits, lies anywhere, and is relit.

    With a `canvas`, as `canvas_for` gives, the fixed stage puts each image in the top left corner of one size, and
    shrinks it only if it must. The last row's first two pixels hold its height and width, so any cache keeps them.
    """

    size: Size
    max_boxes: int = 0
    flip: bool = True
    crop: bool = True
    zoom: float = 1.4
    keep_ignored: bool = True  # Otherwise the data's ignored boxes are dropped, and become background.
    canvas: Size | None = None

    @property
    def fixed_size(self) -> Size | None:
        # At multiples of 8, TensorFlow takes an image from a cache without copying it.
        return (self.canvas[0] // 8 * 8 + 8, -(-self.canvas[1] // 8) * 8) if self.canvas else None

    @property
    def needed_side(self) -> int:
        return math.ceil(max(SPARE, self.zoom) * max(self.size))

    @property
    def cache_key(self) -> str:
        return super().cache_key + (f" corner {self.canvas} {self.resampling}" if self.canvas else "")

    @property
    def varies_on_device(self) -> bool:
        return bool(self.canvas) and type(self).vary is ScaledCrop.vary  # A subclass's own may take only one image.

    def fix(self, data: tf.Tensor) -> tf.Tensor:
        held = self._held(data)
        if not self.fixed_size:
            return held
        height, width = self.fixed_size
        extent = tf.cast(tf.shape(held)[:2, None] // DIGITS % 256, tf.uint8)
        last_row = tf.pad(extent, [[0, width - 2], [0, 0]])[None]
        return tf.concat([placed(held, tf.zeros([2], tf.int32), (height - 1, width)), last_row], 0)

    def fix_target(self, target: Target) -> Target:
        return on_canvas(target, self.canvas)

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        if not self.canvas:
            return self._varied(pixels, tf.shape(pixels)[:2], notes, draws)
        extent = tf.reduce_sum(tf.cast(pixels[..., -1, :2, :], tf.int32) * DIGITS, -1)
        return self._varied(pixels, extent, notes, draws)

    def __call__(self, data: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        if type(self) is not ScaledCrop:
            return super().__call__(data, notes, draws)
        held = self._held(data)  # Without a cache, padding it would be wasted.
        return self._varied(held, tf.shape(held)[:2], notes, draws)

    def _held(self, data: tf.Tensor) -> tf.Tensor:
        """Returns the decoded image, shrunk if it does not fit on the canvas."""
        pixels, canvas = super().fix(data), self.canvas
        if not canvas:
            return pixels
        fits = tf.reduce_all(tf.shape(pixels)[:2] <= canvas)
        return tf.cond(fits, lambda: pixels, lambda: to_bytes(resize(pixels, _inner(pixels, canvas), self.resampling)))

    def _varied(self, pixels: tf.Tensor, extent: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        inner = tf.stack(fitted_size(extent[..., 0], extent[..., 1], self.size), -1)
        corner = origin = tf.zeros_like(inner)
        if self.crop:
            inner = tf.maximum(
                1, tf.cast(tf.round(tf.cast(inner, tf.float32) * self._scale(draws[..., 1:2])), tf.int32)
            )
            corner = tf.cast(tf.round(draws[..., 2:4] * tf.cast(self.size - inner, tf.float32)), tf.int32)
        at = Placement(tf.concat([origin, extent], -1), inner, corner, draws[..., 0] < (0.5 if self.flip else 0.0))
        shrink = np.divide(self.canvas or 1, self.size).max() * (self.zoom if self.crop else 1)
        image = at.image(pixels, self.size, self.resampling, lambda values: self._relit(values, draws), shrink)
        moved = at.targets(notes, self.size, max_objects=self.max_boxes, keep_ignored=self.keep_ignored)
        return moved | {"image": image}

    def _scale(self, draw: tf.Tensor) -> tf.Tensor:
        if self.canvas:
            return log_between(draw, 1 / self.zoom, self.zoom)
        return tf.exp(between(draw, -1, 1) * math.log(self.zoom))  # As released runs rounded it.

    def _relit(self, values: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        if not self.crop:
            return values
        contrast, brightness = for_pixels(draws[..., 4:6])
        gain, shift = 1 + between(contrast, -CONTRAST, CONTRAST), between(brightness, -BRIGHTNESS, BRIGHTNESS)
        return tf.clip_by_value(values * gain + (GREY * (1 - gain) + shift), 0, 255)
