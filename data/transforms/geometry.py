"""Crops, resizes and warps. Those that also take a batch, with a choice for each image, say so."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
from keras import ops

from ..targets import Example, warped
from ..targets.warp import Affine, Warp
from .resampling import ROUNDING, Axis, Resampling, Size, Tensor, resize
from .sampling import resize_each, warp_batch

GREY = 128  # What pads an image.


def to_bytes(values: tf.Tensor) -> tf.Tensor:
    """Rounds values from 0 to 255 to uint8."""
    return tf.cast(values + ROUNDING, tf.uint8)


def fit(pixels: tf.Tensor, size: Size, mode: str, how: Resampling) -> tf.Tensor:
    """Brings one image to `size` as --resize says: by its centre (`crop`), or whole (`stretch` or `pad`)."""
    shape = tf.shape(pixels)[:2]
    if mode == "pad":
        inner = tf.stack(fitted_size(shape[0], shape[1], size))
        return placed(to_bytes(resize(pixels, inner, how)), (size - inner) // 2, size)
    return to_bytes(resize(pixels if mode == "stretch" else cut(pixels, _central_window(shape, size)), size, how))


def fit_warp(shape: tf.Tensor, size: Size, mode: str) -> Warp:
    """Returns how `fit` moves an image of this height and width."""
    if mode == "pad":
        inner = tf.stack(fitted_size(shape[0], shape[1], size))
        return Warp(size, start=share_of((size - inner) // 2, size), extent=share_of(inner, size))
    return Warp(size, None if mode == "stretch" else as_box(_central_window(shape, size), shape))


def _central_window(shape: tf.Tensor, size: Size) -> tf.Tensor:
    extent = tf.stack(cropped_size(shape[0], shape[1], size))
    return tf.concat([(shape - extent) // 2, extent], 0)


def share_of(pixels: tf.Tensor, size: Size) -> tf.Tensor:
    return tf.cast(tf.cast(pixels, tf.float64) / size, tf.float32)  # XLA would use a reciprocal, rounded to float32.


def as_box(window: tf.Tensor, size: tf.Tensor | Size) -> tf.Tensor:
    """Converts windows (y, x, height, width) in pixels to boxes in fractions of `size`."""
    corner, extent = tf.split(window, 2, axis=-1)
    return tf.cast(tf.concat([corner / size, (corner + extent) / size], -1), tf.float32)


def cropped_size(height: Tensor, width: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    """Returns the size of the largest window of an image that has the shape of `size`."""
    rows, columns = ops.minimum(height, width * size[0] // size[1]), ops.minimum(width, height * size[1] // size[0])
    return ops.maximum(rows, 1), ops.maximum(columns, 1)


def fitted_size(height: Tensor, width: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    """Returns the largest size of this shape within `size`. It uses whole numbers, so that every runtime agrees."""
    rows, columns = (height * size[1] + width // 2) // width, (width * size[0] + height // 2) // height
    return ops.maximum(ops.minimum(rows, size[0]), 1), ops.maximum(ops.minimum(columns, size[1]), 1)


def placed(pixels: tf.Tensor, corner: tf.Tensor, size: Size) -> tf.Tensor:
    """Puts an image on a grey canvas, with its own corner at `corner`, which may lie outside."""
    rows = tf.reshape(pixels, [tf.shape(pixels)[0], -1])  # Whole rows of bytes move fastest.
    corner, canvas = corner * [1, 3], tf.constant([size[0], 3 * size[1]])
    before, skipped = tf.maximum(corner, 0), tf.maximum(-corner, 0)
    shown = tf.minimum(tf.shape(rows) - skipped, canvas - before)
    margins = tf.stack([before, canvas - before - shown], 1)
    return tf.reshape(tf.pad(tf.slice(rows, skipped, shown), margins, constant_values=GREY), [*size, 3])


class Placement(NamedTuple):
    """A window of an image, resized and perhaps mirrored, on a grey canvas. A batch has a row for each image."""

    window: tf.Tensor  # y, x, height and width in the image.
    inner: tf.Tensor  # The size that it is given,
    corner: tf.Tensor  # and where it then starts on the canvas, which may be outside.
    flipped: tf.Tensor

    def image(
        self, pixels: tf.Tensor, size: Size, how: Resampling, light: Callable[[tf.Tensor], tf.Tensor], shrink: float
    ) -> tf.Tensor:
        """Returns the canvas. `light` changes the resized floats, and no window is shrunk over `shrink` times."""
        if not self.flipped.shape.rank:
            values = light(resize(cut(pixels, self.window), self.inner, how))
            return placed(mirror(to_bytes(values), self.flipped), self.corner, size)
        axes, inside = [], []
        for n, side in enumerate(size):
            places, last = tf.range(side) - self.corner[:, n, None], self.inner[:, n, None] - 1
            inside.append((places >= 0) & (places <= last))
            places = tf.where(self.flipped[:, None], last - places, places) if n else places
            places = tf.cast(tf.minimum(tf.maximum(places, 0), last), tf.float32)
            axes.append(Axis(self.window[:, n, None], self.window[:, n + 2, None], last + 1, places))
        widest = math.ceil(1.25 * shrink)  # A short side may be rounded down by much of its length.
        image = to_bytes(light(resize_each(pixels, axes[0], axes[1], how, (widest, widest))))
        return tf.where(inside[0][:, :, None, None] & inside[1][:, None, :, None], image, tf.cast(GREY, tf.uint8))

    def targets(self, notes: Example, size: Size, whole: tf.Tensor | None = None, **options: Any) -> Example:
        """Moves the targets by a `Warp` with these options. `whole` is the image's size, if the window is a part."""

        def move(example: tuple[Example, Placement]) -> Example:
            own, (window, inner, corner, flipped) = example
            box = None if whole is None else as_box(window, whole)
            return warped(own, Warp(size, box, None, flipped, share_of(corner, size), share_of(inner, size), **options))

        if self.flipped.shape.rank:
            return tf.vectorized_map(move, (notes, self), fallback_to_while_loop=False)
        return move((notes, self))


def with_margin(size: Size, crop: float) -> Size:
    """Returns the size of which `size` is the share `crop`."""
    return round(size[0] / crop), round(size[1] / crop)


def centre(images: tf.Tensor, size: Size) -> tf.Tensor:
    """Cuts the centre out of an image or a batch whose size is static."""
    height, width = images.shape[-3:-1]
    if (height, width) == size:
        return images
    top, left = (height - size[0]) // 2, (width - size[1]) // 2
    return images[..., top : top + size[0], left : left + size[1], :]


def pad_to_multiple(images: tf.Tensor, multiple: int) -> tf.Tensor:
    """Adds black below and to the right of a batch."""
    below, beside = ((tf.shape(images)[axis] + multiple - 1) // multiple * multiple for axis in (1, 2))
    return tf.pad(images, [[0, 0], [0, below - tf.shape(images)[1]], [0, beside - tf.shape(images)[2]], [0, 0]])


def shrink(pixels: tf.Tensor, short_side: int) -> tf.Tensor:
    """Scales an image down to this short side, if it is larger."""
    size = tf.shape(pixels)[:2]

    def smaller() -> tf.Tensor:
        scaled = tf.cast(tf.round(size * short_side / tf.reduce_min(size)), tf.int32)
        return to_bytes(tf.image.resize(pixels, scaled, antialias=True))

    return tf.cond(tf.reduce_min(size) > short_side, smaller, lambda: pixels)


def cut(pixels: tf.Tensor, window: tf.Tensor) -> tf.Tensor:
    """Cuts out the window (y, x, height, width). Slicing rows of bytes is several times faster than pixels."""
    corner, extent = tf.split(window * [1, 3, 1, 3], 2)
    rows = tf.slice(tf.reshape(pixels, [tf.shape(pixels)[0], -1]), corner, extent)
    return tf.reshape(rows, [window[2], window[3], 3])


def mirror(images: tf.Tensor, flipped: tf.Tensor) -> tf.Tensor:
    """Mirrors an image if its flag is set, or a batch by a flag for each image."""
    if flipped.shape.rank:
        return tf.raw_ops.Select(condition=flipped, x=tf.reverse(images, [2]), y=images)
    return tf.cond(flipped, lambda: tf.reverse(images, [1]), lambda: images)


def between(draw: tf.Tensor, low: float, high: float) -> tf.Tensor:
    return low + draw * (high - low)


def log_between(draw: tf.Tensor, low: float, high: float) -> tf.Tensor:
    """Returns a scale whose logarithm is uniform. In float32, each device's `exp` would round in its own way."""
    return tf.cast(tf.exp(between(tf.cast(draw, tf.float64), math.log(low), math.log(high))), tf.float32)


def for_pixels(numbers: tf.Tensor) -> list[tf.Tensor]:
    """Splits an image's numbers, or a row of them for each image of a batch, into factors for the pixels."""
    if numbers.shape.rank == 1:
        return tf.unstack(numbers)  # TensorFlow is much quicker with a scalar than with any other broadcast.
    return tf.unstack(numbers[:, :, None, None, None], axis=1)


def random_windows(
    size: tf.Tensor, draws: tf.Tensor, areas: tuple[float, float], aspects: tuple[float, float], relative: bool = False
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns int32 windows (y, x, height, width) for draws [..., 4], and whether each fits in an image of `size`.

    If `relative`, the aspects are multiples of the image's own.
    """
    whole = tf.cast(size, tf.float32)
    area = between(draws[..., :1], *areas) * tf.reduce_prod(whole)
    half_log_aspect = between(draws[..., 1:2], math.log(aspects[0]) / 2, math.log(aspects[1]) / 2)
    if relative:
        half_log_aspect += tf.math.log(whole[1] / whole[0]) / 2
    extent = tf.maximum(1.0, tf.round(tf.sqrt(area) * tf.exp(half_log_aspect * [-1.0, 1.0])))
    room = whole - extent
    corner = tf.minimum(draws[..., 2:] * (room + 1), room)
    return tf.cast(tf.concat([corner, extent], -1), tf.int32), tf.reduce_all(room >= 0, -1)


def first_allowed(windows: tf.Tensor, allowed: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Returns the first allowed window for an image, or for each of a batch, or else the whole image."""
    tries = allowed.shape[-1]
    first = tf.reduce_min(tf.where(allowed, tf.range(tries), tries), -1)
    window = tf.gather(windows, tf.minimum(first, tries - 1), batch_dims=first.shape.rank, axis=first.shape.rank)
    return tf.where((first < tries)[..., None], window, tf.pad(size, [[2, 0]]))


def affine(pixels: tf.Tensor, matrix: Affine, size: Size | tf.Tensor, fill: str, value: int = 0) -> tf.Tensor:
    """Resamples an image. A batch takes a vector for each number of the matrix, and is always filled with `value`."""
    a, b, c, d, e, f = matrix
    y, x = tf.unstack((tf.cast(size, tf.float32) - 1) / 2)
    source_y, source_x = tf.unstack((tf.cast(tf.shape(pixels)[-3:-1], tf.float32) - 1) / 2)
    from_corner = [a, b, c + source_x - a * x - b * y, d, e, f + source_y - d * x - e * y]
    if pixels.shape.rank == 4:
        return to_bytes(warp_batch(pixels, tf.stack(from_corner, 1), size, value))
    row = tf.stack([*from_corner, 0.0, 0.0])
    warped = tf.raw_ops.ImageProjectiveTransformV3(
        images=tf.cast(pixels[None], tf.float32),  # On bytes the op rounds down, which darkens by the angle.
        transforms=row[None],
        output_shape=size,
        fill_value=value,
        interpolation="BILINEAR",
        fill_mode=fill,
    )
    return to_bytes(warped[0])


def rotation(degrees: tf.Tensor, scale: tf.Tensor | float = 1.0) -> Affine:
    """Returns the matrix for `affine` that turns an image counter-clockwise."""
    cos, sin = (scale * function(degrees * (math.pi / 180)) for function in (tf.cos, tf.sin))
    return [cos, -sin, 0.0, sin, cos, 0.0]
