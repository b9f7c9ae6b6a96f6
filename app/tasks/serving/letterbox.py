"""`data.transforms.letterbox` for batches of any size, giving the same bytes in every runtime."""

import numpy as np
from keras import ops

from ...data.transforms import letterbox as transforms
from ...data.transforms.geometry import fitted_size
from ...data.transforms.resampling import Resampling, Size, Tensor
from .preprocessing import length, on_grey


def letterbox(images: Tensor, size: Size, how: Resampling) -> Tensor:
    if images.shape[0] == 1:
        return transforms.letterbox(images[0], size, how)[None]
    inner = fitted_size(length(images, 1), length(images, 2), size)
    return on_grey(images, inner, [np.arange(side, dtype=np.float32) for side in size], how)


def extent(images: Tensor, size: Size) -> Tensor:
    """Returns the share of the canvas that these images fill, as a box's four numbers: down, across, down, across."""
    rows, columns = fitted_size(length(images, 1), length(images, 2), size)
    return ops.cast(ops.stack([rows, columns, rows, columns]), "float32") / np.array(size * 2, np.float32)
