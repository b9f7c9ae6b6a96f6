"""Evaluation's preprocessing, for batches of any size, giving the same bytes in every runtime.

Each runtime's own resize rounds differently, and TFLite's and ONNX's truncate bytes, so a batch takes our own. One
image on its own, as `predict` gives, takes evaluation's, which is faster.
"""

import math
from contextvars import ContextVar

import numpy as np
import tensorflow as tf
from keras import ops

from ...data.transforms import geometry, normalization
from ...data.transforms import letterbox as letterboxing
from ...data.transforms.geometry import GREY
from ...data.transforms.resampling import (
    ROUNDING,
    Axis,
    Resampling,
    Size,
    Tensor,
    box_width,
    is_symbolic,
    line_along,
    resize_batch,
)

LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # As in JPEG and Pillow. They sum to 1, so a grey image stays.
FIXED_SHAPES = ContextVar("fixed_shapes", default=False)  # True while an export of one --input_size is traced.
IN_INTEGERS = ContextVar("in_integers", default=False)  # True if that export may hold no float, as well.


def is_single(images: Tensor) -> bool:
    """Returns whether this is one image as `predict` gives it, which may go through branches and loops."""
    return images.shape[0] == 1 and not FIXED_SHAPES.get()


def is_fitted(images: Tensor, size: Size) -> bool:
    """Returns whether the export takes this very size, so that its caller has done the resizing."""
    return FIXED_SHAPES.get() and tuple(images.shape[1:3]) == tuple(size)


def length(images: Tensor, axis: int) -> Tensor:
    return count(line_along(images, axis)) if is_symbolic(images) else tf.shape(images)[axis]


def count(vector: Tensor) -> Tensor:
    """Returns a vector's length, for which `ops.size` gives None if it is symbolic."""
    return ops.sum(ops.ones_like(vector, "int32"))


def fit(images: Tensor, size: Size, crop: float, mode: str, how: Resampling) -> Tensor:
    """Resizes the images as --resize says, so that `size` is the centred share `crop` of them."""
    if is_fitted(images, size):
        return images
    outer = geometry.with_margin(size, crop)
    if IN_INTEGERS.get():
        return geometry.centre(_fit_by_layers(images, outer, mode, how), size)
    if is_single(images):
        return geometry.centre(geometry.fit(images[0], outer, mode, how), size)[None]
    sides = length(images, 1), length(images, 2)
    places = [np.arange(side, dtype=np.float32) + (whole - side) // 2 for side, whole in zip(size, outer, strict=True)]
    if mode == "pad":
        inner = geometry.fitted_size(*sides, outer)
        margins = (ops.cast((outer[n] - inner[n]) // 2, "float32") for n in (0, 1))
        return _on_grey(images, inner, list(map(ops.subtract, places, margins)), how)
    extents = sides if mode == "stretch" else geometry.cropped_size(*sides, outer)
    rows, columns = (Axis((sides[n] - extents[n]) // 2, extents[n], outer[n], places[n]) for n in (0, 1))
    return ops.cast(ops.floor(resize_batch(images, rows, columns, how) + ROUNDING), "uint8")


def letterbox(images: Tensor, size: Size, how: Resampling) -> Tensor:
    """Scales the images to fit in `size`, at the top left of a grey canvas."""
    if is_fitted(images, size):
        return images
    if IN_INTEGERS.get():
        return _fit_by_layers(images, size, "pad", how, centred=False)
    if is_single(images):
        return letterboxing.letterbox(images[0], size, how)[None]
    inner = geometry.fitted_size(length(images, 1), length(images, 2), size)
    return _on_grey(images, inner, [np.arange(side, dtype=np.float32) for side in size], how)


def letterbox_extent(images: Tensor, size: Size) -> Tensor:
    """Returns the share of the canvas that these images fill, as a box's four numbers: down, across, down, across."""
    return as_corners(*geometry.fitted_size(length(images, 1), length(images, 2), size)) / np.array(
        size * 2, np.float32
    )


def as_corners(height: Tensor, width: Tensor) -> Tensor:
    return ops.cast(ops.stack([height, width, height, width]), "float32")


def _on_grey(images: Tensor, inner: tuple[Tensor, Tensor], places: list[Tensor], how: Resampling) -> Tensor:
    """Returns these rows and columns of the images at the size `inner`. Places outside them are grey."""
    within = [ops.minimum(ops.relu(places[n]), ops.cast(inner[n] - 1, "float32")) for n in (0, 1)]
    rows, columns = (Axis(0, length(images, n + 1), inner[n], within[n]) for n in (0, 1))
    values = ops.floor(resize_batch(images, rows, columns, how) + ROUNDING)
    down, across = (ops.cast(ops.equal(within[n], places[n]), "float32") for n in (0, 1))
    shown = ops.reshape(down, [-1, 1, 1]) * ops.reshape(across, [-1, 1])
    return ops.cast((values - GREY) * shown + GREY, "uint8")


def _fit_by_layers(images: tf.Tensor, size: Size, mode: str, how: Resampling, *, centred: bool = True) -> tf.Tensor:
    """Resizes a fixed shape by a pool and a bilinear resize, which have integer kernels. It gives floats."""
    height, width = sides = tuple(images.shape[1:3])
    with tf.init_scope():
        rows, columns = map(int, geometry.cropped_size(height, width, size)) if mode == "crop" else sides
        inner = [*map(int, geometry.fitted_size(height, width, size))] if mode == "pad" else size
        box = [int(box_width(*pair)) if how.antialias else 1 for pair in zip((rows, columns), inner, strict=True)]
    values = geometry.centre(tf.cast(images, tf.float32), (rows, columns))
    if pooled := max(box) > 1:
        values = tf.nn.avg_pool2d(values, box, 1, "VALID")
    values = tf.raw_ops.ResizeBilinear(images=values, size=inner, align_corners=pooled, half_pixel_centers=not pooled)
    gaps = np.subtract(size, inner)
    before = gaps // 2 * centred
    margins = [(0, 0), *zip(before, gaps - before, strict=True), (0, 0)]
    return tf.pad(values, np.array(margins, np.int32), constant_values=GREY) if gaps.any() else values


def pad_to_multiple(images: Tensor, multiple: int) -> Tensor:
    """Pads the images with black, below and to the right, until each side is a multiple of this."""
    if is_single(images):
        return geometry.pad_to_multiple(images, multiple)
    if not is_symbolic(images):  # TFLite does not pad bytes.
        padded = tf.cast(geometry.pad_to_multiple(tf.cast(images, tf.float32), multiple), tf.uint8)
        return tf.reshape(padded, [*tf.unstack(tf.shape(padded))[:3], 3])  # And its converter loses the channels.
    # Keras pads by constants only: pad by the most that could be needed, and take what is.
    padded = ops.pad(images, [[0, 0], [0, multiple], [0, multiple], [0, 0]])
    rows, columns = (padded_places(images, axis, multiple) for axis in (1, 2))
    return ops.take(ops.take(padded, rows, 1), columns, 2)


def padded_places(images: Tensor, axis: int, multiple: int) -> Tensor:
    """Returns 0, 1, 2 and so on along an axis padded to a multiple. Keras's `arange` takes no symbolic length."""
    blocks = ops.cumsum(ops.ones_like(line_along(images, axis)[::multiple, ...], "int32"), 0) - 1
    return ops.reshape(ops.expand_dims(blocks, 1) * multiple + np.arange(multiple, dtype=np.int32), [-1])


def normalise(images: Tensor, kind: str) -> Tensor:
    if not is_symbolic(images):
        return normalization.normalise(images, kind)
    values = ops.cast(images, "float32")
    if kind == "per_image":
        return _standardised(values)
    # Every other kind is affine, so black and the three primaries say all that it does.
    probes = tf.constant(255 * np.eye(4, 3, -1, np.uint8)[:, None, None])
    black, *primaries = normalization.normalise(probes, kind).numpy()[:, 0, 0]
    return ops.matmul(values, (np.array(primaries) - black) / 255) + black


def normalise_grey(images: Tensor, kind: str) -> Tensor:
    """Returns one channel: the mean of the three that `normalise` would give for the image in grey."""
    values = ops.cast(images, "float32")
    grey = sum(values[:, :, :, index : index + 1] * float(share) for index, share in enumerate(LUMA))
    if kind == "per_image":
        return _standardised(grey)
    with tf.init_scope(), tf.device("CPU:0"):
        probes = tf.constant([0, 0, 0, 255, 255, 255], tf.uint8, (2, 1, 1, 3))
        black, white = normalization.normalise(probes, kind).numpy().mean((1, 2, 3)).tolist()
    return grey * ((white - black) / 255) + black


def _standardised(values: Tensor) -> Tensor:
    centred = values - ops.mean(values, (1, 2, 3), keepdims=True)
    spread = ops.sqrt(ops.mean(ops.square(centred), (1, 2, 3), keepdims=True))
    count = 1 if None in values.shape[1:] else math.prod(values.shape[1:])
    return centred / ops.maximum(spread, 1 / math.sqrt(count))
