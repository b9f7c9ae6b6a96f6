"""Pieces that the built-in networks share."""

from typing import Any

import keras
from keras import KerasTensor, layers

from ..errors import ModelError
from ..spec import InputShape


def fixed_size(input_shape: InputShape, network: str, smallest: int = 1) -> tuple[int, int]:
    """The height and width, for a network whose weights depend on them."""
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


def centred_conv(x: KerasTensor, filters: int, size: int, name: str, stride: int = 1) -> KerasTensor:
    """A convolution without bias, padded equally on all sides as in PyTorch. With a stride, SAME is not."""
    padding = "same"
    if stride > 1 and size > 1:
        x, padding = layers.ZeroPadding2D(size // 2, name=f"{name}_pad")(x), "valid"
    initializer = keras.initializers.VarianceScaling(2.0, "fan_out", "untruncated_normal")
    return layers.Conv2D(filters, size, stride, padding, use_bias=False, kernel_initializer=initializer, name=name)(x)


def centred_max_pool(x: KerasTensor, name: str) -> KerasTensor:
    """PyTorch's 3×3/2 pool with padding 1. It must follow a ReLU, so that the zeros it pads with never win."""
    return layers.MaxPooling2D(3, 2, name=name)(layers.ZeroPadding2D(1, name=f"{name}_pad")(x))


def classifier(images: KerasTensor, features: KerasTensor, num_outputs: int, name: str, **dense: Any) -> keras.Model:
    """Ends a network in a dense layer that computes in float32 under any dtype policy."""
    outputs = layers.Dense(num_outputs, dtype="float32", name="head", **dense)(features)
    return keras.Model(images, outputs, name=name)
