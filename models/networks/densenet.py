"""DenseNet-161. Layers carry timm's names, less `features.` and with underscores for dots."""

import keras
from keras import KerasTensor, layers

from ..spec import InputShape
from .blocks import centred_conv, centred_max_pool, classifier, fixed_size

GROWTH = 48
DEPTHS = (6, 12, 36, 24)


def densenet161(input_shape: InputShape, num_outputs: int) -> keras.Model:
    if None not in input_shape:
        fixed_size(input_shape, "densenet161", smallest=29)
    images = keras.Input(input_shape, name="images")
    x = centred_max_pool(_norm_relu(centred_conv(images, 2 * GROWTH, 7, "conv0", stride=2), "norm0"), "pool0")
    for stage, depth in enumerate(DEPTHS, 1):
        for index in range(1, depth + 1):
            x = _unit(x, f"denseblock{stage}_denselayer{index}")
        if stage < len(DEPTHS):
            x = _transition(x, f"transition{stage}")
    x = layers.GlobalAveragePooling2D(name="global_pool")(_norm_relu(x, "norm5"))
    return classifier(images, x, num_outputs, "densenet161")


def _unit(x: KerasTensor, name: str) -> KerasTensor:
    new = centred_conv(_norm_relu(x, f"{name}_norm1"), 4 * GROWTH, 1, f"{name}_conv1")
    new = centred_conv(_norm_relu(new, f"{name}_norm2"), GROWTH, 3, f"{name}_conv2")
    return layers.Concatenate(name=f"{name}_concat")([x, new])


def _transition(x: KerasTensor, name: str) -> KerasTensor:
    x = centred_conv(_norm_relu(x, f"{name}_norm"), x.shape[-1] // 2, 1, f"{name}_conv")
    return layers.AveragePooling2D(2, name=f"{name}_pool")(x)


def _norm_relu(x: KerasTensor, name: str) -> KerasTensor:
    return layers.ReLU(name=f"{name}_relu")(layers.BatchNormalization(momentum=0.999, epsilon=1e-5, name=name)(x))
