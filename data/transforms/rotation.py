"""Turns upright images by a random angle, counter-clockwise, which becomes the example's `angle` in degrees."""

import math
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from ..targets import IMAGE_SIZE, Example, Warp, warped
from .base import Transform
from .geometry import Size, affine, between, fit_warp, rotation, to_bytes
from .resampling import Tensor, box_width, resize

OVERSAMPLING = 2
BLUR = 0.9  # In oversampled pixels.
CLOSEST_ZOOM = 0.75


def cornerless_crop(size: Size) -> float:
    """Returns the share of an image's short side that a view of this shape can span at any angle."""
    return min(size) / math.hypot(*size)


@dataclass(frozen=True)
class Turn(Transform):
    """Turns the image at its own sharpness, then resizes it: what a model sees of a photograph taken tilted."""

    size: Size
    max_angle: float = 180.0
    angle_step: float = 0.0

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        if not self.resampling.antialias:
            return self._turned(pixels, notes, draws[0], 1.0, tf.zeros([2]), self.size)
        times = box_width(tf.reduce_min(tf.shape(pixels)[:2]), round(math.hypot(*self.size)))
        large = self._turned(pixels, notes, draws[0], 1 / tf.cast(times, tf.float32), tf.zeros([2]), times * self.size)
        return large | {"image": to_bytes(resize(large["image"], self.size, self.resampling))}

    def _turned(
        self, pixels: tf.Tensor, notes: Example, draw: tf.Tensor, zoom: Tensor, offset: tf.Tensor, size: Tensor
    ) -> Example:
        angle, shape = self._angle(draw), tf.cast(tf.shape(pixels)[:2], tf.float32)
        diameter = tf.reduce_min(shape)
        scale = zoom * diameter / math.hypot(*self.size)
        matrix = rotation(angle, scale)
        # The view's circle stays within the image's, so no corner is ever filled.
        matrix[2], matrix[5] = x, y = tf.unstack(offset * (1 - zoom) * diameter / 2 / math.sqrt(2))
        turned = {"image": affine(pixels, matrix, size, "NEAREST"), "angle": angle}
        if IMAGE_SIZE not in notes:
            return turned
        centre, half = 0.5 + tf.stack([y, x]) / shape, scale * tf.cast(size, tf.float32) / 2 / shape
        fixed = [fit_warp(notes[IMAGE_SIZE], self.fixed_size, "crop")] if self.fixed_size else []
        view = Warp(self.size, tf.concat([centre - half, centre + half], 0), rotation(angle))
        return warped(notes, *fixed, view) | turned

    def _angle(self, draw: tf.Tensor) -> tf.Tensor:
        if not self.angle_step:
            return between(draw, -self.max_angle, self.max_angle)
        steps = math.floor(self.max_angle / self.angle_step)
        choices = 2 * steps + (steps * self.angle_step < 180)  # −180 is 180.
        return (steps - tf.floor(draw * choices)) * self.angle_step


@dataclass(frozen=True)
class RandomTurn(Turn):
    """Turns an image for training: it is oversampled and blurred evenly, and the view is zoomed and moved at random.

    Pixel grids, JPEG blocks and interpolation run along an image's axes, and a network finds them before the horizon.
    """

    @property
    def fixed_size(self) -> Size:
        side = round(OVERSAMPLING * math.hypot(*self.size))
        return side, side

    @property
    def cache_key(self) -> str:
        return f"{super().cache_key} band-limited {self.fixed_size}"

    def fix(self, data: tf.Tensor) -> tf.Tensor:
        pixels = super().fix(data)
        side = tf.reduce_min(tf.shape(pixels)[:2])
        square = tf.image.resize_with_crop_or_pad(pixels, side, side)
        values = tf.image.resize(square, self.fixed_size, "gaussian", antialias=True)
        return to_bytes(_blurred(values))

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        zoom, offset = between(draws[1], CLOSEST_ZOOM, 1.0), between(draws[2:4], -1.0, 1.0)
        return self._turned(pixels, notes, draws[0], zoom, offset, self.size)


def _blurred(values: tf.Tensor) -> tf.Tensor:
    taps = np.exp(-0.5 * (np.arange(-2, 3) / BLUR) ** 2)
    taps /= taps.sum()
    height, width, _ = values.shape
    padded = tf.pad(values, [[2, 2], [2, 2], [0, 0]], "SYMMETRIC")
    rows = tf.add_n([float(tap) * padded[i : i + height] for i, tap in enumerate(taps)])
    return tf.add_n([float(tap) * rows[:, i : i + width] for i, tap in enumerate(taps)])
