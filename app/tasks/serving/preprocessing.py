"""Evaluation's preprocessing, for batches of any size, giving the same bytes in every runtime.

Each runtime's own resize rounds differently, and TFLite's and ONNX's truncate bytes, so pixels are gathered and blended
by the arithmetic of TensorFlow's op. One image on its own, as `predict` gives, takes that op, which is faster.
"""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from ...data.transforms import geometry, normalization
from ...data.transforms.geometry import Size

Tensor = Any  # A tf.Tensor or a keras.KerasTensor.
is_symbolic = keras.backend.is_keras_tensor
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # As in JPEG and Pillow. They sum to 1, so a grey image stays.


def length(images: Tensor, axis: int) -> Tensor:
    return count(_line(images, axis)) if is_symbolic(images) else tf.shape(images)[axis]


def count(vector: Tensor) -> Tensor:
    """`ops.size` gives None for a symbolic length."""
    return ops.sum(ops.ones_like(vector, "int32"))


def fit(images: Tensor, size: Size, crop: float) -> Tensor:
    """The centre of the images, resized so that `size` is the share `crop` of it."""
    outer = geometry.with_margin(size, crop)
    if images.shape[0] == 1:
        return geometry.to_bytes(geometry.centre(geometry.fit(images, outer), size))
    height, width = length(images, 1), length(images, 2)
    rows = ops.maximum(1, ops.minimum(height, width * outer[0] // outer[1]))
    columns = ops.maximum(1, ops.minimum(width, height * outer[1] // outer[0]))
    return blend(
        images,
        _taps((height - rows) // 2, rows, outer[0], size[0]),
        _taps((width - columns) // 2, columns, outer[1], size[1]),
    )


def stretch(images: Tensor, size: Size) -> Tensor:
    if images.shape[0] == 1:
        return geometry.to_bytes(geometry.resize(images[0], size))[None]
    return blend(images, *(_taps(0, length(images, axis), side, side) for axis, side in enumerate(size, 1)))


def pad_to_multiple(images: Tensor, multiple: int) -> Tensor:
    if images.shape[0] == 1:
        return geometry.pad_to_multiple(images, multiple)
    if not is_symbolic(images):  # TFLite does not pad bytes.
        padded = tf.cast(geometry.pad_to_multiple(tf.cast(images, tf.float32), multiple), tf.uint8)
        return tf.reshape(padded, [*tf.unstack(tf.shape(padded))[:3], 3])  # And its converter loses the channels.
    # Keras pads by constants only: pad by the most that could be needed, and take what is.
    padded = ops.pad(images, [[0, 0], [0, multiple], [0, multiple], [0, 0]])
    rows, columns = (padded_places(images, axis, multiple) for axis in (1, 2))
    return ops.take(ops.take(padded, rows, 1), columns, 2)


def padded_places(images: Tensor, axis: int, multiple: int) -> Tensor:
    """0, 1, 2 and so on along an axis that is padded to a multiple. Keras's `arange` takes no symbolic length."""
    blocks = ops.cumsum(ops.ones_like(_line(images, axis)[::multiple, ...], "int32"), 0) - 1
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
    """One channel: the mean of the three that `normalise` would give for the image in grey."""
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


def _line(images: Tensor, axis: int) -> Tensor:
    return images[0, :, 0, 0] if axis == 1 else images[0, 0, :, 0]


def _taps(start: Tensor, extent: Tensor, resized: int, kept: int) -> tuple[Tensor, Tensor, Tensor]:
    """`taps` for the middle `kept` places, of pixels that begin at `start`."""
    before, after, share = taps(extent, resized, np.arange(kept, dtype=np.float32) + (resized - kept) // 2)
    return before + start, after + start, share


def taps(extent: Tensor, resized: Tensor, wanted: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
    """For these places among `extent` pixels resized to `resized`: the two neighbours, and the second one's share."""
    # The divisor is `resized`, in a form that no converter can turn into a product with a rounded reciprocal.
    scale = ops.cast(extent, "float32") / ops.cast(ops.minimum(extent + resized, resized), "float32")
    places = scale * (wanted + 0.5) - 0.5
    floor = ops.floor(places)
    before = ops.cast(floor, "int32")
    return ops.minimum(ops.maximum(before, 0), extent - 1), ops.minimum(before + 1, extent - 1), places - floor


def blend(images: Tensor, rows: tuple[Tensor, ...], columns: tuple[Tensor, ...]) -> Tensor:
    def across(places: Tensor) -> Tensor:
        lines = ops.take(images, places, 1)
        left, right = (ops.cast(ops.take(lines, side, 2), "float32") for side in columns[:2])
        return left + (right - left) * ops.reshape(columns[2], [-1, 1])

    top, bottom = across(rows[0]), across(rows[1])
    values = top + (bottom - top) * ops.reshape(rows[2], [-1, 1, 1])
    return ops.cast(ops.floor(values + geometry.ROUNDING), "uint8")
