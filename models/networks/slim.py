"""ResNet-50 v2 as TF-Slim computes it, for its checkpoints. Layers carry slim's names, with underscores for slashes.

Keras's ResNet50V2 has the same weights, but pads its first pool with zeros on every side. Slim's pads as SAME does,
which for an even size is a pixel further on, and what it pads with never wins over a negative value.
"""

from functools import partial

import keras
from keras import KerasTensor, layers

from ..spec import InputShape
from .blocks import centred_conv, classifier

BLOCKS = ((64, 3, 2), (128, 4, 2), (256, 6, 2), (512, 3, 1))  # Width, units, and the last unit's stride.
_conv = partial(centred_conv, initializer="he_normal")


def resnet50_v2(input_shape: InputShape, num_outputs: int) -> keras.Model:
    images = keras.Input(input_shape, name="images")
    x = layers.MaxPooling2D(3, 2, "same", name="pool1")(_conv(images, 64, 7, "conv1", stride=2, bias=True))
    for block, (width, units, stride) in enumerate(BLOCKS, 1):
        for unit in range(1, units + 1):
            x = _unit(x, width, stride if unit == units else 1, f"block{block}_unit_{unit}")
    x = layers.GlobalAveragePooling2D(name="pool5")(_norm_relu(x, "postnorm"))
    return classifier(images, x, num_outputs, "resnet50_v2_slim", kernel_initializer="he_normal")


def _unit(x: KerasTensor, width: int, stride: int, name: str) -> KerasTensor:
    activated = _norm_relu(x, f"{name}_preact")
    if x.shape[-1] != 4 * width:
        x = _conv(activated, 4 * width, 1, f"{name}_shortcut", bias=True)
    elif stride > 1:
        x = layers.MaxPooling2D(1, stride, name=f"{name}_shortcut")(x)
    branch = _norm_relu(_conv(activated, width, 1, f"{name}_conv1"), f"{name}_conv1_bn")
    branch = _norm_relu(_conv(branch, width, 3, f"{name}_conv2", stride), f"{name}_conv2_bn")
    return layers.Add(name=f"{name}_add")([x, _conv(branch, 4 * width, 1, f"{name}_conv3", bias=True)])


def _norm_relu(x: KerasTensor, name: str) -> KerasTensor:
    return layers.ReLU(name=f"{name}_relu")(layers.BatchNormalization(momentum=0.997, epsilon=1e-5, name=name)(x))
