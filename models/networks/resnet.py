"""ResNets. Layers of v1 carry timm's names, with underscores for dots, so its weights load by name."""

from collections.abc import Callable

import keras
from keras import KerasTensor, layers

from ..families.architectures import ResNet
from ..spec import InputShape
from ..surgery.tuning import set_batch_norm_momentum
from . import applications
from .blocks import centred_conv, centred_max_pool, classifier, drop_path, drop_rates

Branch = Callable[[KerasTensor, int, int, str], KerasTensor]


def resnet50_v2(input_shape: InputShape, num_outputs: int) -> keras.Model:
    """Builds Keras's ResNet50V2, with the batch-norm momentum and the head's initialiser of TF-Slim's."""
    model = applications.build("ResNet50V2", input_shape, num_outputs, head_initializer="he_normal")
    set_batch_norm_momentum(model, 0.997)
    return model


def build(
    resnet: ResNet, name: str, input_shape: InputShape, num_outputs: int, stochastic_depth: float = 0
) -> keras.Model:
    branch = _bottleneck_branch if resnet.bottleneck else _basic_branch
    rates = iter(drop_rates(stochastic_depth, sum(resnet.depths)))
    images = keras.Input(input_shape, name="images")
    x = _norm(centred_conv(images, 64, 7, "conv1", stride=2), "bn1")
    x = centred_max_pool(layers.ReLU(name="act1")(x), "maxpool")
    for stage, depth in enumerate(resnet.depths):
        for index in range(depth):
            stride = 2 if stage > 0 and index == 0 else 1
            x = _unit(x, branch, 64 * 2**stage, stride, next(rates), f"layer{stage + 1}_{index}")
    return classifier(images, layers.GlobalAveragePooling2D(name="global_pool")(x), num_outputs, name)


def _unit(x: KerasTensor, branch: Branch, width: int, stride: int, rate: float, name: str) -> KerasTensor:
    residual = drop_path(branch(x, width, stride, name), rate, f"{name}_drop_path")
    if stride > 1 or x.shape[-1] != residual.shape[-1]:
        x = _norm(centred_conv(x, residual.shape[-1], 1, f"{name}_downsample_0", stride), f"{name}_downsample_1")
    return layers.ReLU(name=f"{name}_out")(layers.Add(name=f"{name}_add")([residual, x]))


def _basic_branch(x: KerasTensor, width: int, stride: int, name: str) -> KerasTensor:
    x = layers.ReLU(name=f"{name}_act1")(_norm(centred_conv(x, width, 3, f"{name}_conv1", stride), f"{name}_bn1"))
    return _norm(centred_conv(x, width, 3, f"{name}_conv2"), f"{name}_bn2", ends_branch=True)


def _bottleneck_branch(x: KerasTensor, width: int, stride: int, name: str) -> KerasTensor:
    x = layers.ReLU(name=f"{name}_act1")(_norm(centred_conv(x, width, 1, f"{name}_conv1"), f"{name}_bn1"))
    x = layers.ReLU(name=f"{name}_act2")(_norm(centred_conv(x, width, 3, f"{name}_conv2", stride), f"{name}_bn2"))
    return _norm(centred_conv(x, 4 * width, 1, f"{name}_conv3"), f"{name}_bn3", ends_branch=True)


def _norm(x: KerasTensor, name: str, ends_branch: bool = False) -> KerasTensor:
    # A unit that starts as the identity trains more steadily at a high rate.
    gamma = "zeros" if ends_branch else "ones"
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, gamma_initializer=gamma, name=name)(x)
