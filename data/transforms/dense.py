"""The training transform of a task that labels every pixel: a random scale, place, mirror and light."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from ..targets import Example, Target
from ..targets.stackable import on_canvas
from .base import SPARE, Transform
from .geometry import GREY, Placement, Size, between, fit, for_pixels, log_between

LUMA = (0.299, 0.587, 0.114)


def largest_size(sizes: np.ndarray) -> Size:
    """Returns the greatest height and the greatest width among sizes [images, 2]."""
    height, width = np.max(sizes, axis=0).tolist()
    return height, width


@dataclass(frozen=True)
class Zoomed(Transform):
    """An image at a random scale, which is cropped or padded to `size` at a random place, mirrored and relit.

    Attributes:
        size: The example's height and width.
        largest: The images' `largest_size`, if a scale of 1 stretches each to `size`. With None it is their own.
        zoom: The least and the greatest scale.
        flip: Whether half of the examples are mirrored.
        jitter: The share by which brightness, contrast and saturation may change.
    """

    size: Size
    largest: Size | None = None
    zoom: tuple[float, float] = (0.75, 1.5)
    flip: bool = True
    jitter: float = 0.2

    @property
    def fixed_size(self) -> Size | None:
        """Holds all the detail that the greatest scale shows, so that a cache need not hold large photographs."""
        if self.largest is None:
            return None
        height, width = (min(self.largest[n], math.ceil(self.size[n] * self.zoom[1])) for n in (0, 1))
        return height, width

    @property
    def needed_side(self) -> int:
        return SPARE * max(self.fixed_size or (0,))

    @property
    def cache_key(self) -> str:
        return super().cache_key + (f" stretch {self.fixed_size} {self.resampling}" if self.fixed_size else "")

    @property
    def varies_on_device(self) -> bool:
        """Not at the images' own scale, where a device would be sent all of a scan for the sake of one tile."""
        return self.largest is not None and type(self).vary is Zoomed.vary  # A subclass's own may take only one image.

    def fix(self, data: tf.Tensor) -> tf.Tensor:
        pixels = super().fix(data)
        return fit(pixels, self.fixed_size, "stretch", self.resampling) if self.fixed_size else pixels

    def fix_target(self, target: Target) -> Target:
        return on_canvas(target, self.fixed_size)

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        # Only the window that is shown is resized, so the cost does not grow with the image.
        shape, scale = tf.shape(pixels)[-3:-1], log_between(draws[..., 1:2], *self.zoom)
        scaled = tf.cast(tf.round(tf.cast(self.size if self.largest else shape, tf.float32) * scale), tf.int32)
        scaled = tf.maximum(1, scaled)
        shown = tf.minimum(scaled, self.size)
        extent = tf.maximum(1, (shape * shown + scaled // 2) // scaled)
        window = tf.concat([_anywhere(shape - extent, draws[..., 2:4]), extent], -1)
        corner, flipped = _anywhere(self.size - shown, draws[..., 2:4]), draws[..., 0] < (0.5 if self.flip else 0.0)
        gains = between(draws[..., 8:11], 1 - self.jitter, 1 + self.jitter)
        light = functools.partial(_relit, gains=gains) if self.jitter else tf.identity
        shrink = np.divide(self.fixed_size or self.size, self.size).max() / self.zoom[0]
        at = Placement(window, shown, corner, flipped)
        image = at.image(pixels, self.size, self.resampling, light, shrink)
        return at.targets(notes, self.size, shape) | {"image": image}


def _anywhere(room: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """Returns whole numbers from 0 to `room`, each as likely."""
    return tf.minimum(tf.cast(draws * tf.cast(room + 1, tf.float32), tf.int32), room)


def _relit(values: tf.Tensor, gains: tf.Tensor) -> tf.Tensor:
    """Scales the brightness, the contrast and the saturation by these three gains, or by three for each image."""
    brightness, contrast, saturation = for_pixels(gains)
    if gains.shape.rank == 1:  # One product is quickest on the host. A GPU would round it to TF32.
        mixing = saturation * tf.eye(3) + (1 - saturation) * tf.constant(LUMA)[:, None]
        mixed = tf.reshape(tf.matmul(tf.reshape(values, [-1, 3]), brightness * contrast * mixing), tf.shape(values))
    else:
        grey = tf.reduce_sum(values * LUMA, -1, keepdims=True)
        mixed = brightness * contrast * (grey + saturation * (values - grey))
    return tf.clip_by_value(mixed + GREY * brightness * (1 - contrast), 0, 255)
