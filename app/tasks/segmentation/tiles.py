"""Cuts images into overlapping tiles, and joins the tiles' masks.

Each pixel takes its class from one tile, in which it has context on every side: U-Net's overlap-tile strategy. Nothing
is blended, so no logits outlive their tile. An image smaller than a tile lies at the top left of a grey one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from keras import ops

from ...data.images.scan import as_written
from ...data.transforms import geometry
from ...data.transforms.geometry import GREY
from ...data.transforms.resampling import Size, Tensor, is_symbolic, places_along, take
from ..serving.preprocessing import count, length

OVERLAP = 0.25  # Of a tile's side.


class Layout(NamedTuple):
    """The tiles along one side of an image."""

    starts: Tensor  # Of each tile. The last ends where the image does.
    owners: Tensor  # The tile that each pixel takes its class from.
    offsets: Tensor  # Each pixel's place in that tile.


def layout(images: Tensor, axis: int, tile: int) -> Layout:
    """Returns the tiles down (axis 1) or across (2) a batch."""
    places, overlap = places_along(images, axis), int(OVERLAP * tile)
    stride, last_start = tile - overlap, ops.maximum(length(images, axis) - tile, 0)
    last = (last_start + stride - 1) // stride
    numbers = ops.cast(ops.nonzero(places <= last)[0], "int32") if is_symbolic(images) else tf.range(last + 1)
    owners = ops.minimum(ops.maximum(places - overlap // 2, 0) // stride, last)
    return Layout(ops.minimum(numbers * stride, last_start), owners, places - ops.minimum(owners * stride, last_start))


def each(function: Callable[[tf.Tensor], tf.Tensor], items: tf.Tensor, dtype: Any) -> tf.Tensor:
    """Stacks a function's result for one item after another. `tf.map_fn` would ask a GPU whether to go on."""
    total = tf.shape(items)[0]
    _, results = tf.while_loop(
        as_written(lambda at, _: at < total),
        as_written(lambda at, results: (at + 1, results.write(at, function(items[at])))),
        (0, tf.TensorArray(tf.as_dtype(dtype), total)),
        parallel_iterations=1,
    )
    return results.stack()


def one_by_one(mask_of_tile: Callable[[tf.Tensor], tf.Tensor], image: tf.Tensor, size: Size, dtype: str) -> tf.Tensor:
    """Returns the mask of one image, holding one tile at a time."""
    rows, columns = (layout(image[None], axis, size[axis - 1]) for axis in (1, 2))

    def band(top: tf.Tensor) -> tf.Tensor:
        masks = each(
            lambda left: mask_of_tile(geometry.placed(image, -tf.stack([top, left]), size)), columns.starts, dtype
        )
        side_by_side = tf.reshape(tf.transpose(masks, [1, 0, 2]), [size[0], -1])
        return tf.gather(side_by_side, columns.owners * size[1] + columns.offsets, axis=1)

    return tf.gather(
        tf.reshape(each(band, rows.starts, dtype), [-1, tf.shape(image)[1]]), rows.owners * size[0] + rows.offsets
    )


def cut(images: Tensor, size: Size) -> Tensor:
    """Returns all the tiles of a batch, by image, row and column, in operations that every format exports."""
    padded = ops.pad(ops.cast(images, "float32") - GREY, [[0, 0], [0, size[0]], [0, size[1]], [0, 0]])
    tops, lefts = (layout(images, axis, size[axis - 1]).starts for axis in (1, 2))
    tops = ops.reshape(places_along(images, 0), [-1, 1]) * length(padded, 1) + tops
    rows = ops.reshape(tops, [-1, 1, 1, 1]) + np.arange(size[0], dtype=np.int32)[:, None]
    columns = ops.reshape(lefts, [-1, 1, 1]) + np.arange(size[1], dtype=np.int32)
    pixels = take(ops.reshape(padded, [-1, 3]), ops.reshape(rows * length(padded, 2) + columns, [-1]), 0)
    return ops.cast(ops.reshape(pixels, [-1, *size, 3]) + GREY, "uint8")


def join(masks: Tensor, images: Tensor, size: Size) -> Tensor:
    """Returns the masks of a batch, from those of the tiles that `cut` gave."""
    rows, columns = (layout(images, axis, size[axis - 1]) for axis in (1, 2))
    bands = ops.reshape(places_along(images, 0), [-1, 1]) * count(rows.starts) + rows.owners
    down = (bands * count(columns.starts) * size[0] + rows.offsets) * size[1]
    across = columns.owners * (size[0] * size[1]) + columns.offsets
    return take(ops.reshape(masks, [-1]), ops.expand_dims(down, 2) + across, 0)
