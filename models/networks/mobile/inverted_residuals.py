"""MobileNetV3 and EfficientNet. Layers carry timm's names, with underscores for dots."""

import math
from typing import NamedTuple

import keras
from keras import KerasTensor, layers

from ...families.architectures import EfficientNet, MobileNetV3
from ...spec import InputShape
from ...surgery.tuning import in_previous_block
from ..blocks import centred_conv, classifier, drop_path, drop_rates

RELU, HARD = "relu", "hard_silu"


class Block(NamedTuple):
    """An inverted residual block: it widens by `expansion`, filters each channel, and narrows to `width`."""

    size: int
    stride: int
    expansion: float
    width: int
    activation: str = "silu"
    excites: bool = True  # Whether it has squeeze-and-excitation.


# The blocks of each stage.
SMALL = (
    [Block(3, 2, 1, 16, RELU)],
    [Block(3, 2, 4.5, 24, RELU, False), Block(3, 1, 3.67, 24, RELU, False)],
    [Block(5, 2, 4, 40, HARD), *[Block(5, 1, 6, 40, HARD)] * 2],
    [Block(5, 1, 3, 48, HARD)] * 2,
    [Block(5, 2, 6, 96, HARD), *[Block(5, 1, 6, 96, HARD)] * 2],
)
LARGE = (
    [Block(3, 1, 1, 16, RELU, False)],
    [Block(3, 2, 4, 24, RELU, False), Block(3, 1, 3, 24, RELU, False)],
    [Block(5, 2, 3, 40, RELU), *[Block(5, 1, 3, 40, RELU)] * 2],
    [Block(3, stride, expansion, 80, HARD, False) for stride, expansion in ((2, 6), (1, 2.5), (1, 2.3), (1, 2.3))],
    [Block(3, 1, 6, 112, HARD)] * 2,
    [Block(5, 2, 6, 160, HARD), *[Block(5, 1, 6, 160, HARD)] * 2],
)
# Each stage's first block, and its number of blocks.
B0 = (
    (Block(3, 1, 1, 16), 1),
    (Block(3, 2, 6, 24), 2),
    (Block(5, 2, 6, 40), 2),
    (Block(3, 2, 6, 80), 3),
    (Block(5, 1, 6, 112), 3),
    (Block(5, 2, 6, 192), 4),
    (Block(3, 1, 6, 320), 1),
)


def mobilenet_v3(
    net: MobileNetV3, name: str, input_shape: InputShape, num_outputs: int, stochastic_depth: float = 0
) -> keras.Model:
    stages, last_width, hidden = (LARGE, 960, 1280) if net.large else (SMALL, 576, 1024)
    images = keras.Input(input_shape, name="images")
    stem = _rounded(16 * net.width) if net.width >= 0.75 else 16
    x = _norm(centred_conv(images, stem, 3, "conv_stem", stride=2), "bn1", HARD)
    x, last = _stages(x, stages, net, stochastic_depth), f"blocks_{len(stages)}_0"
    x = _norm(centred_conv(x, _rounded(last_width * net.width), 1, f"{last}_conv"), f"{last}_bn1", HARD)
    x = layers.Dense(hidden, name="conv_head")(layers.GlobalAveragePooling2D(name="global_pool")(x))
    return _classifier(images, layers.Activation(HARD, name="conv_head_act")(x), num_outputs, name)


def efficientnet(
    net: EfficientNet, name: str, input_shape: InputShape, num_outputs: int, stochastic_depth: float = 0
) -> keras.Model:
    stages = tuple([first, *[first._replace(stride=1)] * (math.ceil(count * net.depth) - 1)] for first, count in B0)
    images = keras.Input(input_shape, name="images")
    x = _norm(centred_conv(images, _rounded(32 * net.width), 3, "conv_stem", stride=2), "bn1", "silu")
    x = _stages(x, stages, net, stochastic_depth)
    x = _norm(centred_conv(x, _rounded(1280 * net.width), 1, "conv_head"), "bn2", "silu")
    return _classifier(images, layers.GlobalAveragePooling2D(name="global_pool")(x), num_outputs, name)


def _stages(
    x: KerasTensor, stages: tuple[list[Block], ...], net: MobileNetV3 | EfficientNet, stochastic_depth: float
) -> KerasTensor:
    rates = iter(drop_rates(stochastic_depth, sum(map(len, stages))))
    for stage, blocks in enumerate(stages):
        for index, block in enumerate(blocks):
            name, rate = f"blocks_{stage}_{index}", next(rates)
            branch = _branch(x, block._replace(width=_rounded(block.width * net.width)), net, name)
            if block.stride == 1 and branch.shape[-1] == x.shape[-1]:
                branch = layers.Add(name=f"{name}_add")([x, drop_path(branch, rate, f"{name}_drop_path")])
            x = branch
    return x


def _branch(x: KerasTensor, block: Block, net: MobileNetV3 | EfficientNet, name: str) -> KerasTensor:
    channels, widens = x.shape[-1], block.expansion != 1
    if widens:
        x = centred_conv(x, _rounded(channels * block.expansion), 1, f"{name}_conv_pw")
        x = _norm(x, f"{name}_bn1", block.activation)
    x = _norm(_depthwise(x, block, f"{name}_conv_dw"), f"{name}_bn{1 + widens}", block.activation)
    if block.excites and isinstance(net, MobileNetV3):
        x = _excited(x, _rounded(x.shape[-1] / 4), RELU, "hard_sigmoid", f"{name}_se")
    elif block.excites:
        x = _excited(x, round(channels / 4), block.activation, "sigmoid", f"{name}_se")
    x = _pointwise(block.width, f"{name}_conv_pwl" if widens else f"{name}_conv_pw", use_bias=False)(x)
    return _norm(x, f"{name}_bn{2 + widens}")


def _depthwise(x: KerasTensor, block: Block, name: str) -> KerasTensor:
    padding = "same"
    if block.stride > 1:  # As in `centred_conv`.
        x, padding = layers.ZeroPadding2D(block.size // 2, name=f"{name}_pad")(x), "valid"
    normal = keras.initializers.RandomNormal(stddev=math.sqrt(2) / block.size)
    layer = layers.DepthwiseConv2D(
        block.size, block.stride, padding, use_bias=False, depthwise_initializer=normal, name=name
    )
    return (in_previous_block(layer) if block.expansion != 1 else layer)(x)


def _excited(x: KerasTensor, squeezed: int, activation: str, gate: str, name: str) -> KerasTensor:
    """Scales each channel by a gate that sees the means of all of them."""
    means = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_pool")(x)
    hidden = _pointwise(squeezed, f"{name}_conv_reduce", activation=activation)(means)
    gates = _pointwise(x.shape[-1], f"{name}_conv_expand", activation=gate)(hidden)
    return layers.Multiply(name=f"{name}_scale")([x, gates])


def _pointwise(width: int, name: str, **options: object) -> layers.Layer:
    """Returns a 1×1 convolution from inside a block."""
    normal = keras.initializers.RandomNormal(stddev=math.sqrt(2 / width))
    return in_previous_block(layers.Conv2D(width, 1, kernel_initializer=normal, name=name, **options))


def _norm(x: KerasTensor, name: str, activation: str | None = None) -> KerasTensor:
    x = layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=name)(x)
    return layers.Activation(activation, name=f"{name}_act")(x) if activation else x


def _classifier(images: KerasTensor, features: KerasTensor, num_outputs: int, name: str) -> keras.Model:
    small = keras.initializers.RandomNormal(stddev=0.01)
    return classifier(images, features, num_outputs, name, kernel_initializer=small)


def _rounded(channels: float) -> int:
    """Returns the nearest multiple of 8, or the next one if that would lose over a tenth."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 if nearest < 0.9 * channels else nearest
