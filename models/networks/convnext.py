"""ConvNeXt. Layers carry timm's names, with underscores for dots."""

import keras
from keras import layers

from ..families.architectures import ConvNeXt
from ..spec import InputShape
from ..surgery.tuning import in_previous_block
from .blocks import classifier, drop_rates, fixed_size, mlp, patches, residual, small_normal


def build(
    convnext: ConvNeXt, name: str, input_shape: InputShape, num_outputs: int, stochastic_depth: float = 0
) -> keras.Model:
    if None not in input_shape:
        fixed_size(input_shape, name, convnext.patch * 2 ** (len(convnext.depths) - 1))
    images, rates = keras.Input(input_shape, name="images"), iter(drop_rates(stochastic_depth, sum(convnext.depths)))
    x = _norm("stem_1")(patches(images, convnext.widths[0], convnext.patch, "stem_0"))
    for stage, (width, depth) in enumerate(zip(convnext.widths, convnext.depths, strict=True)):
        if stage > 0:
            x = patches(_norm(f"stages_{stage}_downsample_0")(x), width, 2, f"stages_{stage}_downsample_1")
        for index in range(depth):
            block = f"stages_{stage}_blocks_{index}"
            mix = layers.DepthwiseConv2D(7, 1, "same", depthwise_initializer=small_normal(), name=f"{block}_conv_dw")
            branch = mlp(_norm(f"{block}_norm")(mix(x)), 4 * width, f"{block}_mlp")
            x = residual(x, branch, convnext.layer_scale, next(rates), block)
    x = in_previous_block(_norm("head_norm", convnext.epsilon))(layers.GlobalAveragePooling2D(name="global_pool")(x))
    return classifier(images, x, num_outputs, name, kernel_initializer=small_normal())


def _norm(name: str, epsilon: float = 1e-6) -> layers.Layer:
    return layers.LayerNormalization(epsilon=epsilon, name=name)
