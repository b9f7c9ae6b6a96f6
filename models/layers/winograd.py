"""A 3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016): 36 products for 16 outputs, in place of 144.

Everything is a gather of rows or a matrix product, which a CPU runs near its peak, forward and back.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

TILE, KERNEL = 4, 3
PATCH = TILE + KERNEL - 1
POINTS = (0, 1, -1, 0.5, -2)  # With infinity. They round less than the customary 0, ±1, ±2.


def _evaluation(terms: int) -> np.ndarray:
    """Returns the matrix from the coefficients of a polynomial to its values at the points."""
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _on_both_axes(matrix: np.ndarray) -> np.ndarray:
    return np.kron(matrix, matrix).astype(np.float32)


# Polynomials multiply by evaluation and interpolation, and a correlation is the transpose of that product.
FROM_PATCH = _on_both_axes(np.linalg.inv(_evaluation(PATCH)).T)
FROM_KERNEL = _on_both_axes(_evaluation(KERNEL))
TO_TILE = _on_both_axes(_evaluation(TILE).T)


def _tiles(length: int) -> int:
    return -(-length // TILE)


def saves_work(shape: tf.TensorShape, filters: int) -> bool:
    """Returns whether it saves enough multiplications, transforms included, to pay for the memory that it moves."""
    batch, height, width, channels = shape
    a_tile = PATCH**2 * channels * filters + FROM_PATCH.size * channels + TO_TILE.size * filters
    # The kernel's transform is bound by memory, and takes about as long as this many tiles.
    tiles = batch * _tiles(height) * _tiles(width) + 32
    return tiles * a_tile < 0.6 * batch * height * width * KERNEL**2 * channels * filters


@tf.custom_gradient
def convolve(images: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """Computes `tf.nn.conv2d(images, kernel, 1, "SAME")` for float32 images of a known shape."""
    batch, height, width, channels = images.shape
    filters, grid = kernel.shape[-1], _Grid(batch, height, width)
    patches = _transform(FROM_PATCH, grid.cut(grid.pad(images), np.arange(PATCH) - 1), channels)
    weights = _transform(FROM_KERNEL, kernel, filters)

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # Written out, because a gather's own gradient is a scatter, which is five times slower.
        padded = grid.pad(tf.convert_to_tensor(upstream))
        d_products = _transform(TO_TILE.T, grid.cut(padded, np.arange(TILE)), filters)
        d_kernel = _transform(FROM_KERNEL.T, tf.matmul(patches, d_products, transpose_a=True), filters)
        # This one convolves with the mirrored kernel. Mirroring each patch and tile instead lets `weights` serve.
        mirrored = _transform(FROM_PATCH[:, ::-1], grid.cut(padded, np.arange(PATCH) - 1), filters)
        d_tiles = _transform(TO_TILE[::-1], tf.matmul(mirrored, weights, transpose_b=True), channels)
        return grid.join(d_tiles), tf.reshape(d_kernel, kernel.shape)

    return grid.join(_transform(TO_TILE, patches @ weights, filters)), gradient


def _transform(matrix: np.ndarray, values: tf.Tensor, last_axis: int) -> tf.Tensor:
    flat = tf.matmul(matrix, tf.reshape(values, [matrix.shape[1], -1]))
    return tf.reshape(flat, [len(matrix), -1, last_axis])


class _Grid:
    """Moves pixels between [batch, height, width, channels] and [place in a tile, tile, channels]."""

    def __init__(self, batch: int, height: int, width: int) -> None:
        self._batch, self._height, self._width = batch, height, width
        self._rows, self._columns = _tiles(height), _tiles(width)
        # A spare tile makes the count odd. Otherwise the places of a tile compete for the same cache sets.
        self._spare = 1 - batch * self._rows * self._columns % 2

    def pad(self, images: tf.Tensor) -> tf.Tensor:
        """Pads with zeros to whole tiles and a border of one pixel."""
        below, right = self._rows * TILE - self._height, self._columns * TILE - self._width
        return tf.pad(images, [[0, 0], [1, below + 1], [1, right + 1], [0, 0]])

    def cut(self, padded: tf.Tensor, offsets: np.ndarray) -> tf.Tensor:
        """Returns the pixels at `offsets`, down and across, from each tile's corner. The spare tile is all zeros."""
        _, height, width, channels = padded.shape
        dy, dx, row, column = np.ix_(offsets + 1, offsets + 1, range(self._rows), range(self._columns))
        first = ((row * TILE + dy) * width + column * TILE + dx).reshape(len(offsets) ** 2, 1, -1)
        pixels = tf.reshape(tf.range(self._batch)[:, None] * (height * width) + first, [len(first), -1])
        return tf.gather(tf.reshape(padded, [-1, channels]), tf.pad(pixels, [[0, 0], [0, self._spare]]))

    def join(self, tiles: tf.Tensor) -> tf.Tensor:
        _, count, channels = tiles.shape
        y, x = np.ogrid[: self._height, : self._width]
        first = (y % TILE * TILE + x % TILE) * count + y // TILE * self._columns + x // TILE
        pixels = tf.range(self._batch)[:, None, None] * (self._rows * self._columns) + first
        return tf.gather(tf.reshape(tiles, [-1, channels]), pixels)
