"""Cuts images into overlapping tiles, and joins the tiles' masks.

Each pixel takes its class from one tile, in which it has context on every side: U-Net's overlap-tile strategy. Nothing
is blended, so no logits outlive their tile. An image smaller than a tile lies at the top left of a grey one.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from keras import ops

from ...data.images.scan import as_written
from ...data.transforms.geometry import GREY
from ...data.transforms.resampling import Size, Tensor, is_symbolic, places_along, take
from ..serving.preprocessing import count, length

OVERLAP = 0.25  # Of a tile's side.
PIXELS_AT_ONCE, MOST_AT_ONCE = 2**18, 16  # In a batch of tiles.
Checked = tuple[tf.Tensor, tf.Tensor]  # Masks, and a float that is above 0 if any of their logits was not finite.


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


def each(function: Callable[[tf.Tensor], Any], items: tf.Tensor, *dtypes: Any) -> list[tf.Tensor]:
    """Stacks each of a function's results for one item after another. `tf.map_fn` would ask a GPU whether to go on."""
    total = tf.shape(items)[0]

    def step(at: tf.Tensor, stacks: list[tf.TensorArray]) -> tuple[tf.Tensor, list[tf.TensorArray]]:
        results = tf.nest.flatten(function(items[at]))
        return at + 1, [stack.write(at, result) for stack, result in zip(stacks, results, strict=True)]

    empty = [tf.TensorArray(tf.as_dtype(dtype), total) for dtype in dtypes]
    _, stacks = tf.while_loop(as_written(lambda at, _: at < total), as_written(step), (0, empty), parallel_iterations=1)
    return [stack.stack() for stack in stacks]


def in_batches(masks_of: Callable[[tf.Tensor], Checked], image: tf.Tensor, size: Size, dtype: str) -> Checked:
    """Returns the mask of one image, holding a few tiles at a time. Their number follows from their size alone."""
    (height, width), at_once = size, int(np.clip(PIXELS_AT_ONCE // math.prod(size), 1, MOST_AT_ONCE))
    rows, columns = (layout(image[None], axis, size[axis - 1]) for axis in (1, 2))
    across = tf.size(columns.starts)
    total = tf.size(rows.starts) * across
    numbers = tf.minimum(tf.range((total + at_once - 1) // at_once * at_once), total - 1)  # The last one fills up.
    corners = tf.stack([tf.gather(rows.starts, numbers // across), 3 * tf.gather(columns.starts, numbers % across)], 1)
    lines = tf.reshape(image, [tf.shape(image)[0], -1])  # Whole rows of bytes move fastest.
    lacking = tf.maximum([height, 3 * width] - tf.shape(lines), 0)
    lines = tf.pad(lines, tf.stack([0 * lacking, lacking], 1), constant_values=GREY)

    def batch(some: tf.Tensor) -> Checked:
        pieces = [tf.slice(lines, corner, [height, 3 * width]) for corner in tf.unstack(some)]
        return masks_of(tf.reshape(tf.concat(pieces, 0), [at_once, *size, 3]))

    masks, flaws = each(batch, tf.reshape(corners, [-1, at_once, 2]), dtype, tf.float32)
    line_numbers = (rows.owners[:, None] * across + tf.range(across)) * height + rows.offsets[:, None]
    side_by_side = tf.reshape(tf.gather(tf.reshape(masks, [-1, width]), line_numbers), [-1, across * width])
    return tf.gather(side_by_side, columns.owners * width + columns.offsets, axis=1), tf.reduce_sum(flaws)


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
