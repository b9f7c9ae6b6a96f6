"""A small network that trains in minutes on a CPU, at any image size."""

import math

import keras
from keras import KerasTensor, layers

from ..spec import InputShape
from .blocks import classifier, fixed_size

WORKING_SIZE = 48  # Larger images are strided down to this, so that the cost hardly grows with the image.


def small_cnn(input_shape: InputShape, num_outputs: int) -> keras.Model:
    height, width = fixed_size(input_shape, "small_cnn")
    halvings = max(0, math.ceil(math.log2(math.sqrt(height * width) / WORKING_SIZE)))
    x = images = keras.Input(input_shape, name="images")
    for index in range(1, halvings):
        x = _block(x, 16, f"stem{index}", stride=2)
    x = _block(x, 32, "block1", stride=2 if halvings else 1, pool=True)
    x = _block(x, 64, "block2")
    x = _block(x, 64, "block3", pool=True)
    x = _block(x, 128, "block4", pool=True)
    # The head sees a coarse grid: a global mean would lose where things are, and so how they are turned.
    return classifier(images, layers.Flatten(name="flatten")(x), num_outputs, "small_cnn")


def _block(x: KerasTensor, filters: int, name: str, stride: int = 1, pool: bool = False) -> KerasTensor:
    x = layers.Conv2D(filters, 3, stride, "same", use_bias=False, name=f"{name}_conv")(x)
    x = layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=f"{name}_bn")(x)
    if pool:  # Pooling before the ReLU gives the same result from a quarter of the values.
        x = layers.MaxPooling2D(2, padding="same", name=f"{name}_pool")(x)
    return layers.ReLU(name=f"{name}_relu")(x)
