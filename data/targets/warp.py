"""How a transform moved an image, so that its target can follow."""

from dataclasses import dataclass

import tensorflow as tf

IMAGE_SIZE = "image/size"  # Beside a spatial target, in a transform's input: the stored image's height and width.
Affine = list[tf.Tensor | float]
"""a to f: the result at (x, y) is read at (a·x + b·y + c, d·x + e·y + f), both in pixels from the centre."""


@dataclass(frozen=True)
class Warp:
    """A window of an image is turned, mirrored and placed on a canvas, in that order. Points are (y, x), as fractions.

    Attributes:
        size: The canvas's height and width in pixels.
        window: The part of the image that is shown, as (ymin, xmin, ymax, xmax). By default, all of it.
        matrix: How the image is turned, sheared or shifted about the window's centre.
        flipped: Whether it is mirrored.
        start: Where the window's top left corner lies on the canvas, which may be outside it.
        extent: The share of the canvas's height and width that the window covers.
        max_objects: If not 0, a list of objects is padded or thinned to this length, so that examples stack.
        keep_ignored: Whether the objects that the data marks as ignored stay in that list.
    """

    size: tuple[int, int] | tf.Tensor
    window: tf.Tensor | None = None
    matrix: Affine | None = None
    flipped: tf.Tensor | None = None
    start: tf.Tensor | float = 0.0
    extent: tf.Tensor | float = 1.0
    max_objects: int = 0
    keep_ignored: bool = True

    def points(self, points: tf.Tensor) -> tf.Tensor:
        """Returns where points [..., 2] of the image land on the canvas. The map is affine."""
        if self.window is not None:
            points = (points - self.window[:2]) / (self.window[2:] - self.window[:2])
        if self.matrix is not None:
            (a, b, c, d, e, f), pixels = self.matrix, tf.cast(self.size, tf.float32) * self.extent
            y, x = tf.unstack((points - 0.5) * pixels - [f, c], axis=-1)
            points = tf.stack([a * y - d * x, e * x - b * y], -1) / (a * e - b * d) / pixels + 0.5
        if self.flipped is not None:
            points = tf.where(self.flipped, points * [1.0, -1] + [0.0, 1], points)
        return points * self.extent + self.start

    def origins(self, y: tf.Tensor, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns where float64 points of the canvas come from in the image, or NaN for those in the padding.

        It undoes `points`. `y` and `x` are broadcast against each other only if there is a matrix.
        """
        size, start, extent = (_pair(each) for each in (self.size, self.start, self.extent))
        y, x = (_within((place - start[n]) / extent[n]) for n, place in enumerate((y, x)))
        if self.flipped is not None:
            x = tf.where(self.flipped, 1 - x, x)
        if self.matrix is not None:
            (a, b, c, d, e, f), pixels = (tf.cast(entry, tf.float64) for entry in self.matrix), size * extent
            y, x = (y - 0.5) * pixels[0], (x - 0.5) * pixels[1]
            y, x = (d * x + e * y + f) / pixels[0] + 0.5, (a * x + b * y + c) / pixels[1] + 0.5
        if self.window is not None:
            top, left, bottom, right = tf.unstack(tf.cast(self.window, tf.float64))
            y, x = top + y * (bottom - top), left + x * (right - left)
        return _within(y), _within(x)

    def boxes(self, boxes: tf.Tensor) -> tf.Tensor:
        """Returns the upright boxes around where these boxes [count, 4] land."""
        corners = self.points(tf.gather(boxes, [[0, 1], [0, 3], [2, 1], [2, 3]], axis=1))
        return tf.concat([tf.reduce_min(corners, 1), tf.reduce_max(corners, 1)], 1)


def _pair(numbers: tf.Tensor | tuple[int, int] | float) -> tf.Tensor:
    return tf.broadcast_to(tf.cast(tf.convert_to_tensor(numbers), tf.float64), [2])


def _within(fractions: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.abs(fractions - 0.5) <= 0.5, fractions, tf.constant(float("nan"), tf.float64))
