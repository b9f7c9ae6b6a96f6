"""Cuts the head off a convolutional network, and keeps its last feature map at each stride."""

import math
from collections.abc import Callable

import keras

from .errors import ModelError
from .graph import waists
from .spec import Builder, InputShape


def backbone_of(
    build: Builder, input_shape: InputShape, usual_side: int, load: Callable[[keras.Model], object] | None
) -> keras.Model:
    """If a side of `input_shape` is open, the strides are read off a copy of the usual size."""
    model = build(input_shape, 1)
    sized = build((usual_side, usual_side, input_shape[2]), 1) if None in input_shape else model
    side, maps = sized.inputs[0].shape[1], {}
    for (tensor, maker), (like, _) in zip(waists(model), waists(sized), strict=True):
        if len(like.shape) == 4 and like.shape[1] < side and not isinstance(maker, keras.layers.ZeroPadding2D):
            maps[2 ** round(math.log2(side / like.shape[1]))] = tensor
    maps.pop(1, None)  # An unpadded convolution only trims the image.
    if not maps:
        raise ModelError(f"{model.name} has no feature maps to give. Choose a convolutional --model, such as resnet18.")
    if load:
        load(model)
    return keras.Model(model.inputs[0], maps, name=f"{model.name}_features")
