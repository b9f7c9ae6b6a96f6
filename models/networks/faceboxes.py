"""FaceBoxes (Zhang et al., 2017), a single-shot detector made for the CPU."""

import math

import keras
from keras import KerasTensor, layers

from ..detection.anchors import SOURCES
from ..spec import InputShape

OBJECT_PRIOR = 0.01  # Nearly all anchors are background; starting there keeps the first losses small.


def faceboxes(input_shape: InputShape, num_outputs: int) -> keras.Model:
    """Builds it. Outputs are [batch, anchors, 4 + 1 + num_outputs]: box codes, then background and class logits."""
    images = keras.Input(input_shape, name="images")
    x = _crelu_pool(_conv_norm(images, 24, 7, "conv1", stride=4), "conv1")
    x = _crelu_pool(_conv_norm(x, 64, 5, "conv2", stride=2), "conv2")
    for index in (1, 2, 3):
        x = _inception(x, f"inception{index}")
    features = [x]
    for name in ("conv3", "conv4"):
        features.append(_conv(_conv(features[-1], 128, 1, f"{name}_1"), 256, 3, f"{name}_2", stride=2))
    predictions = [
        _head(feature, source.anchors_per_cell, num_outputs, f"head{index}")
        for index, (feature, source) in enumerate(zip(features, SOURCES, strict=True), 1)
    ]
    return keras.Model(images, layers.Concatenate(1, dtype="float32", name="outputs")(predictions), name="faceboxes")


def _conv_norm(x: KerasTensor, filters: int, size: int, name: str, stride: int = 1) -> KerasTensor:
    x = layers.Conv2D(filters, size, stride, "same", use_bias=False, name=name)(x)
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-3, name=f"{name}_bn")(x)


def _conv(x: KerasTensor, filters: int, size: int, name: str, stride: int = 1) -> KerasTensor:
    return layers.ReLU(name=f"{name}_relu")(_conv_norm(x, filters, size, name, stride))


def _crelu_pool(x: KerasTensor, name: str) -> KerasTensor:
    """Pools ReLU(x) beside ReLU(−x). Pooling first gives the same result from a quarter of the values."""
    x = layers.Concatenate(name=f"{name}_both")([x, layers.Rescaling(-1.0, name=f"{name}_negated")(x)])
    return layers.ReLU(name=f"{name}_relu")(layers.MaxPooling2D(3, 2, "same", name=f"{name}_pool")(x))


def _inception(x: KerasTensor, name: str) -> KerasTensor:
    branches = [
        _conv(x, 32, 1, f"{name}_a"),
        _conv(layers.MaxPooling2D(3, 1, "same", name=f"{name}_pool")(x), 32, 1, f"{name}_b"),
        _conv(_conv(x, 24, 1, f"{name}_c1"), 32, 3, f"{name}_c2"),
        _conv(_conv(_conv(x, 24, 1, f"{name}_d1"), 32, 3, f"{name}_d2"), 32, 3, f"{name}_d3"),
    ]
    return layers.Concatenate(name=f"{name}_concat")(branches)


def _head(x: KerasTensor, anchors_per_cell: int, num_classes: int, name: str) -> KerasTensor:
    def per_anchor(biases: list[float], name: str) -> KerasTensor:
        initializer = keras.initializers.Constant(biases * anchors_per_cell)
        filters = len(biases) * anchors_per_cell
        values = layers.Conv2D(filters, 3, padding="same", bias_initializer=initializer, dtype="float32", name=name)(x)
        return layers.Reshape((-1, len(biases)), dtype="float32", name=f"{name}_rows")(values)

    priors = [math.log(1 - OBJECT_PRIOR)] + [math.log(OBJECT_PRIOR / num_classes)] * num_classes
    codes, logits = per_anchor([0.0] * 4, f"{name}_boxes"), per_anchor(priors, f"{name}_classes")
    return layers.Concatenate(dtype="float32", name=f"{name}_concat")([codes, logits])
