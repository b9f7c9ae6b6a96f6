"""A perceptual signature for each image: the lowest frequencies of its grey levels, scaled to one length.

Resizing, recompressing and a change of brightness or contrast hardly move it. Mirroring and quarter turns only change
its signs and its order, so those are compared too. After the frequencies come the mean colour, and whether the image is
plain: nearly all in two tones, as a drawing or a page is.
"""

import math

import numpy as np
import tensorflow as tf

from ..images.decode import decode
from ..images.pillow import Conversion
from ..images.scan import Tick, scan
from ..images.stores import ArrayImages
from ..store import Images

SIDE, LENGTH = 12, 127  # Frequencies along each axis; a signature's length, as int8.
FREQUENCIES, COLOUR, IS_PLAIN, WIDTH = slice(SIDE**2), slice(SIDE**2, -1), -1, SIDE**2 + 4  # A signature's columns.
OUTER_TONES, PLAIN_SHARE = 0.2, 0.85  # A plain image has that share of its pixels so near its darkest or its brightest.
DECODED_SIDE = 3 * SIDE
FLAT = 0.25  # Grey levels. An image with less variation has the signature 0, which is near no other.
PIXELS_A_BATCH = 2**22
# Photographs are mostly their lowest frequencies, which many share. This weight lets their details count as much.
_WEIGHTS = np.hypot(*np.indices((SIDE, SIDE))).astype(np.float32)
_IS_ODD = np.indices((SIDE, SIDE)) % 2
MIRRORED = (1 - 2 * _IS_ODD[1]).astype(np.int8).ravel()  # The signs by which a signature becomes its mirror image's.
UPSIDE_DOWN = (1 - 2 * _IS_ODD[0]).astype(np.int8).ravel()
TRANSPOSED = np.arange(SIDE**2).reshape(SIDE, SIDE).T.ravel()  # The order of the transposed image's.


def signatures_of(
    images: Images, ids: np.ndarray, conversion: Conversion, threads: int, tick: Tick | None = None
) -> np.ndarray:
    """Returns int8 [ids, WIDTH]. An image that cannot be decoded gets zeros."""
    found = np.zeros((len(ids), WIDTH), np.int8)
    if isinstance(images, ArrayImages):
        step = max(1, PIXELS_A_BATCH // images.pixels[:1].size)
        with tf.device("CPU:0"):
            for start in range(0, len(ids), step):
                found[start : start + step] = _signature(tf.constant(images.pixels[ids[start : start + step]]))
        return found
    batches = scan(images, ids, lambda data: _signature(decode(data, DECODED_SIDE, conversion)), threads, tick)
    for rows, signatures in batches:
        found[rows] = signatures
    return found


def _signature(pixels: tf.Tensor) -> tf.Tensor:
    """Returns the signature of an image, or of each of a batch, at any size."""
    rgb = tf.cast(pixels, tf.float32) * tf.ones(3)  # Arrays may have one channel.
    grey = tf.image.rgb_to_grayscale(rgb)[..., 0]  # As editors make a grey copy.
    rows, columns = (_cosines(side) for side in tf.unstack(tf.shape(grey)[-2:]))
    spectrum = tf.matmul(tf.matmul(rows, grey), columns, transpose_b=True) * _WEIGHTS
    spectrum = tf.reshape(spectrum, [*pixels.shape[:-3], SIDE**2])
    length = tf.norm(spectrum, axis=-1, keepdims=True)
    columns = [spectrum * (LENGTH / length), tf.reduce_mean(rgb, (-3, -2)) * (LENGTH / 255), _is_plain(grey)[..., None]]
    return tf.cast(tf.where(length > FLAT, tf.round(tf.concat(columns, -1)), 0.0), tf.int8)


def _is_plain(grey: tf.Tensor) -> tf.Tensor:
    low, high = (reduce(grey, (-2, -1), keepdims=True) for reduce in (tf.reduce_min, tf.reduce_max))
    is_outer = tf.minimum(grey - low, high - grey) < OUTER_TONES * (high - low)
    return tf.cast(tf.reduce_mean(tf.cast(is_outer, tf.float32), (-2, -1)) > PLAIN_SHARE, tf.float32)


def _cosines(side: tf.Tensor) -> tf.Tensor:
    """Returns a matrix [SIDE, side] that takes the mean of a line of pixels against each cosine that it can hold."""
    side, frequencies = tf.cast(side, tf.float32), tf.range(SIDE, dtype=tf.float32)[:, None]
    waves = tf.cos(math.pi * frequencies * (tf.range(side) + 0.5) / side) / side
    return tf.where(frequencies < side, waves, 0.0)
