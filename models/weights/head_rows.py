"""Moves a trained head's weights to other classes: a known class keeps its row, wherever it now stands."""

from collections.abc import Callable, Sequence

import keras
import numpy as np

from ..surgery.graph import is_kernel
from ..surgery.tuning import head_layers


def with_head_rows(
    model: keras.Model,
    arrays: Sequence[np.ndarray],
    rows: np.ndarray,
    classes: int,
    with_one_more: Callable[[], keras.Model],
    *,
    rivals: bool,
) -> list[np.ndarray] | None:
    """Returns the arrays with their head laid out for the model's classes, or None if it is no head for `classes`.

    A head's last axis holds blocks, one for each anchor, and each block ends with a value for each class.

    Args:
        model: The new model, with its first weights.
        arrays: The trained weights, in the order of the model's.
        rows: For each class of the model, its place among the trained ones, or -1.
        classes: How many classes were trained.
        with_one_more: Builds the model for one more class, where nothing else shows which weights belong to classes.
        rivals: The classes share a softmax. A new one then starts as the mean of the old, so it wins nowhere. Otherwise
            it starts at its first bias, whatever the image.
    """
    head = {id(weight) for layer in head_layers(model) for weight in layer.weights}
    other, more = (arrays, classes - len(rows)) if classes != len(rows) else (with_one_more().weights, 1)
    if not len(arrays) == len(other) == len(model.weights):
        return None
    moved, has_rows = list(arrays), False
    for place, weight in enumerate(model.weights):
        if id(weight) not in head or tuple(other[place].shape) == tuple(weight.shape):
            continue
        *inputs, size = weight.shape
        blocks = (other[place].shape[-1] - size) // more
        if blocks < 1 or size % blocks or arrays[place].shape != (*inputs, size + blocks * (classes - len(rows))):
            return None
        old, new = (np.reshape(values, (*inputs, blocks, -1)) for values in (arrays[place], weight.numpy()))
        first = new[..., -len(rows) :] * (not is_kernel(weight))
        first = old[..., -classes:].mean(-1, keepdims=True) if rivals else first
        own = np.where(rows >= 0, old[..., -classes:][..., rows], first)
        moved[place], has_rows = np.concatenate([old[..., :-classes], own], -1).reshape(weight.shape), True
    return moved if has_rows else None
