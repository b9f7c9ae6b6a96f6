"""Patches whose framing is their label: a whole image, or an example's one box cut out of it."""

from dataclasses import dataclass, field

import tensorflow as tf

from ..targets import Example
from .base import Transform
from .crops import Fitted
from .geometry import Size, cut, fit


@dataclass(frozen=True)
class Stretched(Fitted):
    """The whole image, resized to `size` whatever its shape."""

    mode: str = field(default="stretch", kw_only=True)

    @property
    def needed_side(self) -> int:
        return 0  # As a `Window`'s, since `predict` decodes in one way for patches and for boxes.

    @property
    def varies_on_device(self) -> bool:
        return False  # Nothing is random.


@dataclass(frozen=True)
class Window(Transform):
    """An example's box, stretched to `size`. It is black where it reaches outside the image."""

    size: Size

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        inside, padding = _overlap(notes["boxes"][0], tf.shape(pixels)[:2])
        image = fit(tf.pad(cut(pixels, inside), padding), self.size, "stretch", self.resampling)
        return {"image": image, "label": notes["label"]} if "label" in notes else {"image": image}


def _overlap(box: tf.Tensor, size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the part of the box within the image, as (y, x, height, width), and the padding for the rest."""
    first, last = tf.split(tf.cast(tf.round(box * tf.cast(tf.tile(size, [2]), tf.float32)), tf.int32), 2)
    corner = tf.clip_by_value(first, 0, size - 1)
    end = tf.clip_by_value(last, corner + 1, size)
    padding = tf.nn.relu(tf.stack([corner - first, last - end], 1))
    return tf.concat([corner, end - corner], 0), tf.pad(padding, [[0, 1], [0, 0]])
