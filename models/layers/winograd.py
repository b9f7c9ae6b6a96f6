"""A 3×3 convolution by Winograd's algorithm (Lavin and Gray, 2016): 36 products for a tile of 4×4, in place of 144.

Everything is a gather of rows or a matrix product, which a CPU runs near its peak, forward and back.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

KERNEL = 3
POINTS = (0, 1, -1, 0.5, -2)  # With infinity. They round less than the customary 0, ±1, ±2.


class Tiling:
    """The transforms for tiles of one size."""

    def __init__(self, tile: int) -> None:
        self.tile, self.patch = tile, tile + KERNEL - 1
        # Polynomials multiply by evaluation and interpolation, and a correlation is the transpose of that product.
        self.from_patch = _on_both_axes(np.linalg.inv(self._evaluation(self.patch)).T)
        self.from_kernel = _on_both_axes(self._evaluation(KERNEL))
        self.to_tile = _on_both_axes(self._evaluation(tile).T)

    def _evaluation(self, terms: int) -> np.ndarray:
        """Returns the matrix from the coefficients of a polynomial to its values at the points."""
        return np.vstack([np.vander(POINTS[: self.patch - 1], terms, increasing=True), np.eye(terms)[-1]])

    def count(self, length: int) -> int:
        return -(-length // self.tile)

    def cost(self, shape: tf.TensorShape, filters: int) -> int:
        """Returns its multiplications, transforms included."""
        batch, height, width, channels = shape
        a_tile = self.patch**2 * channels * filters + self.from_patch.size * channels + self.to_tile.size * filters
        # The kernel's transform is bound by memory, and takes about as long as this many tiles.
        return (batch * self.count(height) * self.count(width) + 32) * a_tile


def _on_both_axes(matrix: np.ndarray) -> np.ndarray:
    return np.kron(matrix, matrix).astype(np.float32)


TILINGS = (Tiling(4), Tiling(3))  # The second wastes less on a small map, such as one of 6×6.


def best_tiling(shape: tf.TensorShape, filters: int) -> Tiling | None:
    """Returns the cheapest tiling, if it saves enough multiplications to pay for the memory that it moves."""
    best = min(TILINGS, key=lambda tiling: tiling.cost(shape, filters))
    return best if best.cost(shape, filters) < 0.6 * shape.num_elements() * KERNEL**2 * filters else None


def convolve(images: tf.Tensor, kernel: tf.Tensor, tiling: Tiling) -> tf.Tensor:
    """Computes `tf.nn.conv2d(images, kernel, 1, "SAME")` for float32 images of a known shape."""
    batch, height, width, channels = images.shape
    filters, grid = kernel.shape[-1], _Grid(tiling, batch, height, width)
    from_patch, from_kernel, to_tile = tiling.from_patch, tiling.from_kernel, tiling.to_tile
    in_tile, in_patch = np.arange(tiling.tile), np.arange(tiling.patch) - 1

    @tf.custom_gradient
    def convolution(images: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        patches = _transform(from_patch, grid.cut(grid.pad(images), in_patch), channels)
        weights = _transform(from_kernel, kernel, filters)

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # Written out, because a gather's own gradient is a scatter, which is five times slower.
            padded = grid.pad(tf.convert_to_tensor(upstream))
            d_products = _transform(to_tile.T, grid.cut(padded, in_tile), filters)
            d_kernel = _transform(from_kernel.T, tf.matmul(patches, d_products, transpose_a=True), filters)
            # This one convolves with the mirrored kernel. Mirroring each patch and tile instead lets `weights` serve.
            mirrored = _transform(from_patch[:, ::-1], grid.cut(padded, in_patch), filters)
            d_tiles = _transform(to_tile[::-1], tf.matmul(mirrored, weights, transpose_b=True), channels)
            return grid.join(d_tiles), tf.reshape(d_kernel, kernel.shape)

        return grid.join(_transform(to_tile, patches @ weights, filters)), gradient

    return convolution(images, kernel)


def _transform(matrix: np.ndarray, values: tf.Tensor, last_axis: int) -> tf.Tensor:
    flat = tf.matmul(matrix, tf.reshape(values, [matrix.shape[1], -1]))
    return tf.reshape(flat, [len(matrix), -1, last_axis])


class _Grid:
    """Moves pixels between [batch, height, width, channels] and [place in a tile, tile, channels]."""

    def __init__(self, tiling: Tiling, batch: int, height: int, width: int) -> None:
        self._tile, self._batch, self._height, self._width = tiling.tile, batch, height, width
        self._rows, self._columns = tiling.count(height), tiling.count(width)
        # A spare tile makes the count odd. Otherwise the places of a tile compete for the same cache sets.
        self._spare = 1 - batch * self._rows * self._columns % 2

    def pad(self, images: tf.Tensor) -> tf.Tensor:
        """Pads with zeros to whole tiles and a border of one pixel."""
        below, right = self._rows * self._tile - self._height, self._columns * self._tile - self._width
        return tf.pad(images, [[0, 0], [1, below + 1], [1, right + 1], [0, 0]])

    def cut(self, padded: tf.Tensor, offsets: np.ndarray) -> tf.Tensor:
        """Returns the pixels at `offsets`, down and across, from each tile's corner. The spare tile is all zeros."""
        _, height, width, channels = padded.shape
        dy, dx, row, column = np.ix_(offsets + 1, offsets + 1, range(self._rows), range(self._columns))
        first = ((row * self._tile + dy) * width + column * self._tile + dx).reshape(len(offsets) ** 2, 1, -1)
        pixels = tf.reshape(tf.range(self._batch)[:, None] * (height * width) + first, [len(first), -1])
        return tf.gather(tf.reshape(padded, [-1, channels]), tf.pad(pixels, [[0, 0], [0, self._spare]]))

    def join(self, tiles: tf.Tensor) -> tf.Tensor:
        _, count, channels = tiles.shape
        y, x = np.ogrid[: self._height, : self._width]
        (row, down), (column, across) = divmod(y, self._tile), divmod(x, self._tile)
        first = (down * self._tile + across) * count + row * self._columns + column
        pixels = tf.range(self._batch)[:, None, None] * (self._rows * self._columns) + first
        return tf.gather(tf.reshape(tiles, [-1, channels]), pixels)
