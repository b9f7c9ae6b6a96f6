"""Resizes a vision transformer's table of positions, so that its weights serve at another image size."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# The layers' names. The table has a row for each row of patches, and in it the vectors of those patches side by side.
TABLE, TOKENS = "pos_embed", "tokens"


def fit_positions(model: Any, arrays: Sequence[Any], *, antialias: bool = False) -> list[Any]:
    """Returns the arrays, which are in the order of `model.weights`, with the table of positions at the model's size.

    All other values, and those of a model without such a table, come back as they are.
    """
    weights, fitted = model.weights, list(arrays)
    places = {
        weight.path.split("/")[-2]: at for at, weight in enumerate(weights) if weight.path.endswith("/embeddings")
    }
    if len(arrays) != len(weights) or not places.keys() >= {TABLE, TOKENS}:
        return fitted
    table, shape, width = arrays[places[TABLE]], tuple(weights[places[TABLE]].shape), weights[places[TOKENS]].shape[1]
    same_width = np.shape(arrays[places[TOKENS]])[1:] == (width,)
    if table is not None and same_width and table.ndim == 2 and table.shape != shape and table.shape[1] % width == 0:
        grid = _resize(table.reshape(len(table), -1, width), shape[0], shape[1] // width, antialias)
        fitted[places[TABLE]] = grid.reshape(shape)
    return fitted


def _resize(grid: np.ndarray, rows: int, columns: int, antialias: bool) -> np.ndarray:
    """Resizes [rows, columns, channels] by PyTorch's bicubic kernel. TensorFlow's is another, which spoils DINOv2."""
    down, across = _resampling(grid.shape[0], rows, antialias), _resampling(grid.shape[1], columns, antialias)
    return (across @ np.tensordot(down, grid, 1)).astype(grid.dtype)


def _resampling(old: int, new: int, antialias: bool) -> np.ndarray:
    """Returns the [new, old] matrix that resizes one axis."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    if antialias:  # As in Pillow: the kernel widens to shrink, and is cut off at the edges.
        taps = _cubic((np.arange(old) - centres) / max(old / new, 1), -0.5)
        return taps / taps.sum(1, keepdims=True)
    places = np.arange(-2, old + 2)  # Beyond an edge, its value repeats.
    return _cubic(places - centres, -0.75) @ np.eye(old)[places.clip(0, old - 1)]


def _cubic(distance: np.ndarray, a: float) -> np.ndarray:
    x = np.abs(distance)
    return np.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, np.where(x < 2, a * (((x - 5) * x + 8) * x - 4), 0))
