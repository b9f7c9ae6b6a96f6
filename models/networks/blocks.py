"""Pieces that the built-in networks share."""

from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from ..errors import ModelError
from ..spec import InputShape
from ..surgery.tuning import in_previous_block


def fixed_size(input_shape: InputShape, network: str, smallest: int = 1) -> tuple[int, int]:
    """Returns the height and width for a network whose weights depend on them, and refuses open or small ones."""
    height, width, _ = input_shape
    if height is None or width is None:
        raise ModelError(
            f"{network} needs images of one fixed size, but this task takes each at its own. For detection, pass "
            "--model=faceboxes. For a task of your own, choose a model that takes any size, such as resnet18."
        )
    if min(height, width) < smallest:
        raise ModelError(
            f"{height}×{width} images are too small for {network}. Use an --image_size of at least {smallest}."
        )
    return height, width


def centred_conv(
    x: KerasTensor, filters: int, size: int, name: str, stride: int = 1, bias: bool = False, initializer: Any = None
) -> KerasTensor:
    """Applies a convolution that pads equally on all sides, as PyTorch does. With a stride, SAME does not."""
    padding = "same"
    if stride > 1 and size > 1:
        x, padding = layers.ZeroPadding2D(size // 2, name=f"{name}_pad")(x), "valid"
    initializer = initializer or keras.initializers.VarianceScaling(2.0, "fan_out", "untruncated_normal")
    return layers.Conv2D(filters, size, stride, padding, use_bias=bias, kernel_initializer=initializer, name=name)(x)


def centred_max_pool(x: KerasTensor, name: str) -> KerasTensor:
    """Applies PyTorch's 3×3/2 pool with padding 1. It must follow a ReLU, so that the padding's zeros never win."""
    return layers.MaxPooling2D(3, 2, name=name)(layers.ZeroPadding2D(1, name=f"{name}_pad")(x))


def classifier(images: KerasTensor, features: KerasTensor, num_outputs: int, name: str, **dense: Any) -> keras.Model:
    """Ends a network in a dense layer that computes in float32 under any dtype policy."""
    outputs = layers.Dense(num_outputs, dtype="float32", name="head", **dense)(features)
    return keras.Model(images, outputs, name=name)


def small_normal() -> keras.Initializer:
    """Returns a new initialiser. Each weight needs its own, since one that is used again draws the same values."""
    return keras.initializers.RandomNormal(stddev=0.02)


def learned(x: KerasTensor, rows: int, width: int, initializer: keras.Initializer, name: str) -> KerasTensor:
    """Returns a [rows, width] weight as a tensor. Keras has no layer for a bare weight, so it is a whole embedding.

    `x` only ties it into the graph, where a layer needs an input. Being no kernel, it gets no weight decay.
    """
    numbers = ops.zeros_like(x[(0,) * (len(x.shape) - 1) + (slice(1),)], "int32") + np.arange(rows, dtype="int32")
    return in_previous_block(layers.Embedding(rows, width, initializer, name=name))(numbers)


def patches(x: KerasTensor, width: int, size: int, name: str) -> KerasTensor:
    """Returns a vector for each whole square of `size`."""
    return layers.Conv2D(width, size, size, kernel_initializer=small_normal(), name=name)(x)


def mlp(x: KerasTensor, hidden: int, name: str) -> KerasTensor:
    inner = layers.Dense(hidden, kernel_initializer=small_normal(), name=f"{name}_fc1")(x)
    inner = layers.Activation("gelu", name=f"{name}_act")(inner)
    return layers.Dense(x.shape[-1], kernel_initializer=small_normal(), name=f"{name}_fc2")(inner)


def residual(x: KerasTensor, branch: KerasTensor, scale: float, rate: float, block: str, nth: str = "") -> KerasTensor:
    """Adds the branch, times a learned factor for each channel that starts at `scale`, unless that is 0."""
    if scale:
        branch *= learned(branch, 1, branch.shape[-1], keras.initializers.Constant(scale), f"{block}_ls{nth}")
    return layers.Add(name=f"{block}_add{nth}")([x, drop_path(branch, rate, f"{block}_drop_path{nth}")])


def drop_rates(last: float, blocks: int) -> list[float]:
    """Returns each block's rate of stochastic depth, rising evenly from 0 to `last`."""
    return np.linspace(0, last, blocks).tolist() if blocks > 1 else [last]


def drop_path(branch: KerasTensor, rate: float, name: str) -> KerasTensor:
    """In training, drops an example's whole branch."""
    whole = (None,) + (1,) * (len(branch.shape) - 1)
    return layers.Dropout(rate, whole, name=name)(branch) if rate else branch
