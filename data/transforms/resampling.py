"""Resizing, with the same bytes on the host and in every export's runtime.

TensorFlow's antialiased resize has no TFLite or ONNX op, and takes twice as long as decoding a JPEG. So a bilinear
resize that shrinks reads the means of boxes as wide as an output pixel, in place of single pixels. The boxes' sums are
whole numbers, which no runtime rounds. By a whole factor, that is the plain average of each block.
"""

from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from keras import ops

from ..images.branches import whole_branches

Size = tuple[int, int]  # Height and width.
Tensor = Any  # A tf.Tensor or a keras.KerasTensor.
is_symbolic = keras.backend.is_keras_tensor

# Just off a half: exact ties are common, and each runtime would break them its own way.
ROUNDING = 0.501
CUBIC_UNIT = 1024  # Bicubic weights are whole numbers up to this, which even a GPU's TF32 holds exactly.


@dataclass(frozen=True)
class Resampling:
    """How images are resized: a run's --antialias and --interpolation."""

    antialias: bool = True
    interpolation: str = "bilinear"


class Axis(NamedTuple):
    """One direction of a resize: `extent` pixels from `start` become `resized`, of which `places` are wanted."""

    start: Tensor
    extent: Tensor
    resized: Tensor
    places: Tensor  # float32


def resize(pixels: tf.Tensor, size: Size | tf.Tensor, how: Resampling) -> tf.Tensor:
    """Resizes one image, to float32. It gives what `resize_batch` gives, by quicker ops where there are any."""
    if how == Resampling(antialias=False):
        return _bilinear(pixels, size)
    shape, wanted = tf.shape(pixels)[:2], tf.convert_to_tensor(size, tf.int32)

    def axes() -> list[Axis]:
        return [Axis(0, shape[n], wanted[n], tf.range(wanted[n], dtype=tf.float32)) for n in (0, 1)]

    if how.interpolation == "bicubic":
        rows, columns = axes()
        values = resize_batch(pixels[None], rows, columns, how)[0]
    else:
        down, across = tf.unstack(box_width(shape, wanted))
        ways = [partial(_by_pairs, pixels, size, *pairs) for pairs in product((False, True), repeat=2)]
        way = tf.where(tf.maximum(down, across) > 2, len(ways), 2 * down + across - 3)
        with whole_branches():
            values = tf.switch_case(way, [*ways, lambda: _by_rows(pixels, *axes())])
    return tf.ensure_shape(values, [*(size if isinstance(size, tuple) else (None, None)), 3])


def resize_batch(images: Tensor, rows: Axis, columns: Axis, how: Resampling) -> Tensor:
    """Resizes images of one size, to float32, by operations that every format exports."""
    if how.interpolation == "bicubic":
        weights = (cubic_weights(axis, places_along(images, n), how) for n, axis in ((1, rows), (2, columns)))
        return weighted(images, *weights)
    down, across = (box_width(axis.extent, axis.resized) if how.antialias else 1 for axis in (rows, columns))
    corners = down * across > 1
    first_rows, next_rows, row_shares = taps(rows, down, corners)
    first_columns, next_columns, column_shares = taps(columns, across, corners)

    def along(lines: Tensor) -> Tensor:
        sums, gains = _box_sums(lines, first_columns, next_columns, across, 2)
        return sums + gains * ops.reshape(column_shares, [-1, 1])

    sums, gains = _box_sums(images, first_rows, next_rows, down, 1)
    top, bottom = along(sums), along(sums + gains)
    return _divided(top + (bottom - top) * ops.reshape(row_shares, [-1, 1, 1]), down * across)


def box_width(extent: Tensor, resized: Tensor) -> Tensor:
    """Returns how many pixels a box spans: one up to a shrink of 1.5, where each pixel still gets 3/4 of its share."""
    return ops.where(2 * extent > 3 * resized, (4 * extent + 3 * resized - 1) // (4 * resized), 1)


def taps(axis: Axis, width: Tensor, corners: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns for each place: its first box's first pixel, the pixel after that box, and the next box's share.

    The arithmetic is that of TensorFlow's op. With `corners`, the outer places lie on the outer boxes.
    """
    last = axis.extent - width
    spread = _divided(ops.cast(last, "float32"), ops.maximum(axis.resized - 1, 1)) * axis.places
    centred = _divided(ops.cast(axis.extent, "float32"), axis.resized) * (axis.places + 0.5) - 0.5
    places = ops.minimum(ops.relu(ops.where(corners, spread, centred)), ops.cast(last, "float32"))
    first = ops.cast(ops.floor(places), "int32")
    return axis.start + first, axis.start + ops.minimum(first + width, axis.extent - 1), places - ops.floor(places)


def cubic_weights(axis: Axis, pixels: Tensor, how: Resampling) -> Tensor:
    """Returns [..., places, pixels] of Pillow's bicubic kernel. `pixels` counts along the whole image, from 0."""
    start, extent = (ops.cast(number, "float32") for number in (axis.start, axis.extent))
    scale, centres = _divided(extent, axis.resized), ops.cast(pixels, "float32") - start + 0.5
    distances = ops.abs(ops.expand_dims(centres, -2) - ops.expand_dims(scale * (axis.places + 0.5), -1))
    x = distances / ops.expand_dims(ops.maximum(scale, 1.0), -1) if how.antialias else distances
    kernel = ops.where(x < 1, (1.5 * x - 2.5) * x * x + 1, -0.5 * (x - 1) * ops.square(ops.relu(2 - x)))
    inside = ops.cast(ops.logical_and(centres > 0, centres < extent), "float32")
    return ops.floor(kernel * CUBIC_UNIT + ROUNDING) * ops.expand_dims(inside, -2)


def weighted(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Applies a matrix of weights down the images and one across, or a pair for each image. Gives whole bytes."""
    planes = ops.cast(ops.transpose(images, (0, 3, 1, 2)), "float32")
    for weights in (columns, rows):
        weights = ops.expand_dims(weights, -3)
        sums = ops.matmul(planes, ops.swapaxes(weights, -1, -2))
        means = sums / ops.expand_dims(ops.sum(weights, -1), -2)
        planes = ops.swapaxes(ops.clip(ops.floor(means + ROUNDING), 0.0, 255.0), 2, 3)
    return ops.transpose(planes, (0, 2, 3, 1))


def line_along(images: Tensor, axis: int) -> Tensor:
    return images[tuple(slice(None) if at == axis else 0 for at in range(4))]


def places_along(images: Tensor, axis: int) -> Tensor:
    """Returns 0, 1, 2 and so on, along one axis of a batch. Keras's `arange` takes no symbolic length."""
    if is_symbolic(images):
        return ops.cumsum(ops.ones_like(line_along(images, axis), "int32"), 0) - 1
    return tf.range(tf.shape(images)[axis])


def take(values: Tensor, places: Tensor, axis: int) -> Tensor:
    """Gathers along an axis. Keras's `take` would first wrap negative places around."""
    if is_symbolic(values) or is_symbolic(places):
        return ops.take(values, places, axis)
    return tf.gather(values, places, axis=axis)


def _box_sums(images: Tensor, first: Tensor, beyond: Tensor, width: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Returns the sums of `width` pixels from each `first`, and what each gains by moving one pixel on."""

    def at(places: Tensor) -> Tensor:
        return ops.cast(take(images, places, axis), "float32")

    if isinstance(width, int):
        return at(first), at(beyond) - at(first)
    offsets = ops.nonzero(places_along(images, axis) < width)[0] if is_symbolic(images) else tf.range(width)
    return ops.sum(at(ops.reshape(offsets, [-1, 1]) + first), axis), at(beyond) - at(first)


def _divided(values: Tensor, count: Tensor) -> Tensor:
    """Divides by a count that seems to depend on the values, or a converter would use its rounded reciprocal."""
    if isinstance(count, int) and count == 1:
        return values
    divisor = ops.cast(count, "float32")
    return values / (divisor if len(values.shape) else ops.minimum(values + divisor, divisor))


def _bilinear(pixels: tf.Tensor, size: Size | tf.Tensor, corners: bool = False) -> tf.Tensor:
    options = {"align_corners": corners, "half_pixel_centers": not corners}
    return tf.raw_ops.ResizeBilinear(images=pixels[None], size=size, **options)[0]


def _by_pairs(pixels: tf.Tensor, size: Size | tf.Tensor, down: bool, across: bool) -> tf.Tensor:
    """Resizes with boxes of two pixels in these directions. Whole rows of floats are several times quicker."""
    values = tf.cast(pixels, tf.float32)
    if not (down or across):
        return _bilinear(values, size)
    rows = tf.reshape(values, [tf.shape(pixels)[0], -1])
    rows = rows[1:] + rows[:-1] if down else rows
    rows = rows[:, 3:] + rows[:, :-3] if across else rows
    return _bilinear(tf.reshape(rows, [tf.shape(rows)[0], -1, 3]), size, corners=True) * 0.5 ** (down + across)


def _by_rows(pixels: tf.Tensor, rows: Axis, columns: Axis) -> tf.Tensor:
    """Resizes with wider boxes. Gathering whole rows is twice as quick, so the columns are transposed into rows."""
    down, across = (box_width(axis.extent, axis.resized) for axis in (rows, columns))
    first_rows, next_rows, row_shares = taps(rows, down, True)
    first_columns, next_columns, column_shares = taps(columns, across, True)

    def along(lines: tf.Tensor) -> tf.Tensor:
        turned = tf.reshape(tf.transpose(lines), [columns.extent, -1])
        sums, gains = _box_sums(turned, first_columns, next_columns, across, 0)
        return tf.reshape(sums + gains * column_shares[:, None], [-1, rows.resized])

    sums, gains = _box_sums(tf.reshape(pixels, [rows.extent, -1]), first_rows, next_rows, down, 0)
    top, bottom = along(sums), along(sums + gains)
    values = _divided(top + (bottom - top) * row_shares, down * across)
    return tf.reshape(tf.transpose(values), [rows.resized, columns.resized, 3])
