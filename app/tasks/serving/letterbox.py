"""`data.transforms.letterbox` for batches of any size, giving the same bytes in every runtime."""

import numpy as np
from keras import ops

from ...data.transforms import letterbox as transforms
from ...data.transforms.geometry import Size
from .preprocessing import Tensor, blend, length, taps


def letterbox(images: Tensor, size: Size) -> Tensor:
    if images.shape[0] == 1:
        return transforms.letterbox(images[0], size)[None]
    sides = length(images, 1), length(images, 2)
    inner = transforms.fitted_size(*sides, size)
    places = [np.arange(side, dtype=np.float32) for side in size]
    values = ops.cast(blend(images, *map(taps, sides, inner, places)), "float32")
    rows, columns = map(_filled, inner, places)
    shown = ops.reshape(rows, [-1, 1, 1]) * ops.reshape(columns, [-1, 1])
    return ops.cast((values - transforms.GREY) * shown + transforms.GREY, "uint8")


def extent(images: Tensor, size: Size) -> Tensor:
    """The share of the canvas that these images fill, as a box's four numbers: down, across, down, across."""
    rows, columns = transforms.fitted_size(length(images, 1), length(images, 2), size)
    return ops.cast(ops.stack([rows, columns, rows, columns]), "float32") / np.array(size * 2, np.float32)


def _filled(side: Tensor, places: np.ndarray) -> Tensor:
    """1 at the places that the image reaches, and 0 beyond."""
    return ops.clip(ops.cast(side, "float32") - places, 0.0, 1.0)
