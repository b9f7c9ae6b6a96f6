"""VGG-A with batch norm."""

import keras
from keras import layers

from ..spec import InputShape
from .blocks import classifier, fixed_size

STAGES = ((64,), (128,), (256, 256), (512, 512), (512, 512))


def vgg_bn(input_shape: InputShape, num_outputs: int) -> keras.Model:
    fixed_size(input_shape, "vgg_bn", smallest=2 ** len(STAGES))
    x = images = keras.Input(input_shape, name="images")
    for stage, widths in enumerate(STAGES, 1):
        for index, filters in enumerate(widths, 1):
            name = f"conv{stage}_{index}"
            x = layers.Conv2D(filters, 3, padding="same", use_bias=False, kernel_initializer=_normal(), name=name)(x)
            x = layers.BatchNormalization(momentum=0.999, epsilon=1e-3, scale=False, name=f"{name}_bn")(x)
            x = layers.ReLU(name=f"{name}_relu")(x)
        x = layers.MaxPooling2D(2, name=f"pool{stage}")(x)
    x = layers.Flatten(name="flatten")(x)
    for name in ("fc6", "fc7"):
        x = layers.Dense(4096, "relu", kernel_initializer=_normal(), name=name)(x)
        x = layers.Dropout(0.5, name=f"{name}_dropout")(x)
    return classifier(images, x, num_outputs, "vgg_bn", kernel_initializer=_normal())


def _normal() -> keras.Initializer:
    """Returns a new initialiser: a shared one would give layers of one shape the same values."""
    return keras.initializers.TruncatedNormal(stddev=0.01)
