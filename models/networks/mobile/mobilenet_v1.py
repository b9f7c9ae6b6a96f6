"""MobileNet v1 at width 1, without dropout: with plain ReLU, or with ReLU6 as in TF-Slim."""

import math

import keras
from keras import KerasTensor, layers

from ...spec import InputShape
from ..blocks import classifier

# (filters, stride)
BLOCKS = ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1))


def mobilenet_v1(input_shape: InputShape, num_outputs: int) -> keras.Model:
    return _mobilenet("mobilenet_v1", input_shape, num_outputs, ceiling=None)


def mobilenet_v1_slim(input_shape: InputShape, num_outputs: int) -> keras.Model:
    return _mobilenet("mobilenet_v1_slim", input_shape, num_outputs, ceiling=6.0)


def _mobilenet(title: str, input_shape: InputShape, num_outputs: int, ceiling: float | None) -> keras.Model:
    images = keras.Input(input_shape, name="images")
    x = _conv(images, 32, 3, 2, "stem", ceiling)
    for index, (filters, stride) in enumerate(BLOCKS, 1):
        name = f"block{index}_depthwise"
        x = layers.DepthwiseConv2D(3, stride, "same", use_bias=False, depthwise_initializer=_normal(x), name=name)(x)
        x = _conv(_norm_relu(x, name, ceiling), filters, 1, 1, f"block{index}_pointwise", ceiling)
    x = layers.GlobalAveragePooling2D(name="global_pool")(x)
    return classifier(images, x, num_outputs, title, kernel_initializer=_normal(x))


def _conv(x: KerasTensor, filters: int, size: int, stride: int, name: str, ceiling: float | None) -> KerasTensor:
    x = layers.Conv2D(filters, size, stride, "same", use_bias=False, kernel_initializer=_normal(x), name=name)(x)
    return _norm_relu(x, name, ceiling)


def _norm_relu(x: KerasTensor, name: str, ceiling: float | None) -> KerasTensor:
    x = layers.BatchNormalization(momentum=0.99, epsilon=1e-3, name=f"{name}_bn")(x)
    return layers.ReLU(ceiling, name=f"{name}_relu")(x)


def _normal(inputs: KerasTensor) -> keras.Initializer:
    return keras.initializers.TruncatedNormal(stddev=math.sqrt(2 / inputs.shape[-1]))
