"""The points of a feature pyramid, and how each codes a box. Boxes are (ymin, xmin, ymax, xmax) in pixels.

A dense detector gives [batch, points, 4 + classes]: four box codes, then a logit for each class. The points are the
centres of the cells of each level, row by row, from the finest level to the coarsest.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import ops

Tensor = Any  # A tf.Tensor or a keras.KerasTensor.
REACH, USUAL_SIDE = 2.0, 4.0  # In strides: how far a code of 1 moves a box, and the side that a code of 0 gives.
LARGEST_CODE = 8.0  # Of a side, whose exponential must stay finite.


@dataclass(frozen=True)
class Grid:
    """The levels of a pyramid over images of one `size`."""

    size: tuple[int, int]
    strides: tuple[int, ...]

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The rows and columns of each level."""
        return [(-(-self.size[0] // stride), -(-self.size[1] // stride)) for stride in self.strides]

    @property
    def counts(self) -> list[int]:
        return [rows * columns for rows, columns in self.shapes]

    def centres(self) -> np.ndarray:
        """Returns the y and x of each point, as [points, 2]."""
        levels = zip(self.shapes, self.strides, strict=True)
        cells = [(np.indices(shape).reshape(2, -1).T + 0.5) * stride for shape, stride in levels]
        return np.concatenate(cells, dtype=np.float32)

    def boxes(self, outputs: Tensor) -> Tensor:
        """Decodes the box of each point. It need not hold its point, so an object may be smaller than a cell."""
        strides = np.repeat(self.strides, self.counts).astype(np.float32)[:, None].repeat(2, 1)
        centre = outputs[:, :, :2] * (REACH * strides) + self.centres()
        half = ops.exp(ops.minimum(outputs[:, :, 2:4], LARGEST_CODE)) * (USUAL_SIDE / 2 * strides)
        return ops.concatenate([centre - half, centre + half], -1)
