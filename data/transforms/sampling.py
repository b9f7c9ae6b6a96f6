"""Cuts, resizes and warps of a whole batch, each image in its own way, from ops that XLA compiles.

They sample where TensorFlow's kernels for one image do, so both give the same pixels but for rounding.
"""

import tensorflow as tf

Size = tuple[int, int]


def cut_batch(images: tf.Tensor, corners: tf.Tensor, size: Size) -> tf.Tensor:
    """`corners` are int32 [images, 2]: the top and left of each window."""
    rows, columns = (corners[:, axis, None] + tf.range(side) for axis, side in enumerate(size))
    return _take(_take(images, rows, 1), columns, 2)


def resize_batch(images: tf.Tensor, windows: tf.Tensor, size: Size) -> tf.Tensor:
    """Each image's window (y, x, height, width), resized bilinearly to `size`, as float32."""
    above, below, down = _neighbours(windows[:, :1], windows[:, 2:3], size[0])
    left, right, across = _neighbours(windows[:, 1:2], windows[:, 3:], size[1])

    def along(rows: tf.Tensor) -> tf.Tensor:
        lines = _take(images, rows, 1)
        first, second = (tf.cast(_take(lines, columns, 2), tf.float32) for columns in (left, right))
        return _blend(first, second, across[:, None, :, None])

    return _blend(along(above), along(below), down[:, :, None, None])


def warp_batch(images: tf.Tensor, transforms: tf.Tensor, size: Size, fill: int) -> tf.Tensor:
    """`transforms` are [images, 6]: an output at (x, y) is read at (a·x + b·y + c, d·x + e·y + f). Gives float32."""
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


def _neighbours(start: tf.Tensor, length: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """For each of `count` outputs: the input before it, the one after it, and how far it is between them."""
    places = (tf.range(count, dtype=tf.float32) + 0.5) * (tf.cast(length, tf.float32) / count) - 0.5
    before = tf.cast(tf.floor(places), tf.int32)
    return start + tf.maximum(before, 0), start + tf.minimum(before + 1, length - 1), places - tf.floor(places)


def _take(images: tf.Tensor, places: tf.Tensor, axis: int) -> tf.Tensor:
    return tf.gather(images, places, axis=axis, batch_dims=1)


def _blend(first: tf.Tensor, second: tf.Tensor, share: tf.Tensor) -> tf.Tensor:
    return first + (second - first) * share
