"""The 48-pixel calibration network of Li et al.'s cascade face detector (CVPR 2015)."""

import keras
from keras import layers, regularizers

from ..spec import InputShape
from .blocks import classifier, fixed_size


def calibration48(input_shape: InputShape, num_outputs: int) -> keras.Model:
    fixed_size(input_shape, "calibration48")
    images = keras.Input(input_shape, name="images")
    x = layers.Conv2D(64, 5, padding="same", activation="relu", name="conv1")(images)
    x = layers.MaxPooling2D(3, 2, "same", name="pool1")(x)
    x = layers.Conv2D(64, 5, padding="same", name="conv2")(x)
    x = layers.Flatten(name="flatten")(x)
    # A convolution over the whole map, computed as the dense layer it is. Glorot's rule for that convolution counts
    # the map's area in both fans, which gives smaller weights than its rule for a dense layer.
    inputs, units = x.shape[-1], 256
    limit = (6 / (inputs + inputs // 64 * units)) ** 0.5
    initializer = keras.initializers.RandomUniform(-limit, limit)
    x = layers.Dense(
        units, "relu", kernel_initializer=initializer, kernel_regularizer=regularizers.L2(0.004), name="hidden"
    )(x)
    return classifier(images, x, num_outputs, "calibration48", kernel_regularizer=regularizers.L2(0.4))
