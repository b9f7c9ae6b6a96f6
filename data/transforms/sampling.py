"""Cuts, resizes and warps of a whole batch, each image in its own way, from ops that XLA compiles.

They sample where TensorFlow's kernels for one image do, so both give the same pixels but for rounding.
"""

from collections.abc import Sequence

import tensorflow as tf

from .resampling import Axis, Resampling, Size, box_width, cubic_weights, taps, weighted


def cut_batch(images: tf.Tensor, corners: tf.Tensor, size: Size) -> tf.Tensor:
    """Cuts a window out of each image. `corners` are int32 [images, 2]: its top and left."""
    rows, columns = (corners[:, axis, None] + tf.range(side) for axis, side in enumerate(size))
    return _take(_take(images, rows, 1), columns, 2)


def resize_windows(images: tf.Tensor, windows: tf.Tensor, size: Size, how: Resampling) -> tf.Tensor:
    """Resizes each image's window (y, x, height, width) to `size`, as float32."""
    sides = images.shape[1:3]
    rows, columns = (
        Axis(windows[:, n, None], windows[:, n + 2, None], size[n], tf.range(size[n], dtype=tf.float32)) for n in (0, 1)
    )
    with tf.init_scope(), tf.device("CPU:0"):
        widest = box_width(tf.constant(sides), tf.constant(size)).numpy().tolist()
    return resize_each(images, rows, columns, how, widest)


def resize_each(images: tf.Tensor, rows: Axis, columns: Axis, how: Resampling, widest: Sequence[int]) -> tf.Tensor:
    """Resizes to float32 by axes with a row for each image. `widest` bounds `box_width`, down and across."""
    if how.interpolation == "bicubic":
        axes = zip((rows, columns), images.shape[1:3], strict=True)
        return weighted(images, *(cubic_weights(axis, tf.range(side), how) for axis, side in axes))
    widest = widest if how.antialias else (1, 1)
    down, across = (tf.minimum(box_width(a.extent, a.resized), n) for a, n in zip((rows, columns), widest, strict=True))
    first_rows, next_rows, row_shares = taps(rows, down, down * across > 1)
    first_columns, next_columns, column_shares = taps(columns, across, down * across > 1)

    def along(lines: tf.Tensor) -> tf.Tensor:
        sums, gains = _box_sums(lines, first_columns, next_columns, across, widest[1], 2)
        return sums + gains * column_shares[:, None, :, None]

    sums, gains = _box_sums(images, first_rows, next_rows, down, widest[0], 1)
    values = _blend(along(sums), along(sums + gains), row_shares[:, :, None, None])
    return values / tf.cast(down * across, tf.float32)[:, :, None, None]


def warp_batch(images: tf.Tensor, transforms: tf.Tensor, size: Size, fill: int) -> tf.Tensor:
    """Resamples to float32: (x, y) is read at (a·x + b·y + c, d·x + e·y + f), by each row of `transforms`."""
    _, height, width, channels = images.shape
    a, b, c, d, e, f = tf.unstack(transforms[:, :, None, None], axis=1)
    row, column = tf.range(size[0], dtype=tf.float32)[:, None], tf.range(size[1], dtype=tf.float32)
    x, y = a * column + b * row + c, d * column + e * row + f
    left, top = tf.floor(x), tf.floor(y)
    pixels = tf.reshape(images, [-1, height * width, channels])

    def at(y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        places = tf.where(inside, tf.cast(y, tf.int32) * width + tf.cast(x, tf.int32), 0)
        return tf.where(inside[..., None], tf.cast(_take(pixels, places, 1), tf.float32), float(fill))

    def along(y: tf.Tensor) -> tf.Tensor:
        return _blend(at(y, left), at(y, left + 1), (x - left)[..., None])

    return _blend(along(top), along(top + 1), (y - top)[..., None])


def _box_sums(
    images: tf.Tensor, first: tf.Tensor, beyond: tf.Tensor, widths: tf.Tensor, widest: int, axis: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the sums of each image's `widths` pixels from each `first`, and what each gains by moving one on."""

    def take(places: tf.Tensor) -> tf.Tensor:
        return tf.cast(_take(images, tf.minimum(places, images.shape[axis] - 1), axis), tf.float32)

    sums = leading = take(first)
    for offset in range(1, widest):
        sums += tf.where(offset < widths[:, :, None, None], take(first + offset), 0.0)
    return sums, take(beyond) - leading


def _take(images: tf.Tensor, places: tf.Tensor, axis: int) -> tf.Tensor:
    return tf.gather(images, places, axis=axis, batch_dims=1)


def _blend(first: tf.Tensor, second: tf.Tensor, share: tf.Tensor) -> tf.Tensor:
    return first + (second - first) * share
