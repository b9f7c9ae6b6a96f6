"""FaceBoxes's densified anchors, in the order of the network's outputs."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf


class Source(NamedTuple):
    """A feature map with a head on it."""

    stride: int
    squares: tuple[tuple[int, int], ...]  # (side in pixels, n): n×n shifted copies in each cell

    @property
    def anchors_per_cell(self) -> int:
        return sum(n * n for _, n in self.squares)

    def cell_anchors(self) -> np.ndarray:
        """Returns the corners of one cell's anchors, in pixels from its centre."""
        corners = []
        for side, n in self.squares:
            shifts, half = [side * ((k + 0.5) / n - 0.5) for k in range(n)], side / 2
            corners += [(y - half, x - half, y + half, x + half) for x in shifts for y in shifts]
        return np.array(corners, np.float32)


SOURCES = (Source(32, ((32, 4), (64, 2), (128, 1))), Source(64, ((256, 1),)), Source(128, ((512, 1),)))


def anchors(height: int | tf.Tensor, width: int | tf.Tensor) -> tf.Tensor:
    """Returns [A, 4] anchors as normalised (ymin, xmin, ymax, xmax), clipped to the image. The size may be a tensor."""
    pixels = tf.concat([_source_anchors(source, height, width) for source in SOURCES], axis=0)
    return tf.clip_by_value(pixels / tf.cast(tf.stack([height, width, height, width]), tf.float32), 0.0, 1.0)


def _source_anchors(source: Source, height: int | tf.Tensor, width: int | tf.Tensor) -> tf.Tensor:
    def centres(length: int | tf.Tensor) -> tf.Tensor:
        cells = (length + source.stride - 1) // source.stride
        return (tf.cast(tf.range(cells), tf.float32) + 0.5) * source.stride

    rows = centres(height)[:, None, None, None] * [1.0, 0.0, 1.0, 0.0]
    columns = centres(width)[None, :, None, None] * [0.0, 1.0, 0.0, 1.0]
    return tf.reshape(rows + columns + source.cell_anchors(), [-1, 4])
