"""The small networks that `doctor` trains. Their activations are smooth, so rounding errors stay small."""

from collections.abc import Callable

import keras
from keras import KerasTensor, layers, ops

from ...models.catalog import tuned

CLASSES = 8


def build(name: str, side: int, precision: str, for_gpu: bool) -> keras.Model:
    """One of `BODIES` as a classifier, with the faster layers that `train` would swap in on this kind of device."""

    def classifier() -> keras.Model:
        images = keras.Input((side, side, 3))
        return keras.Model(images, layers.Dense(CLASSES, name="head")(BODIES[name](images)))

    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(precision)
    return tuned(classifier, for_gpu=for_gpu)


def _convolutional(x: KerasTensor) -> KerasTensor:
    """ResNet's stem, which a GPU runs on blocks of pixels, and then the layers of ResNets and MobileNets."""
    x = layers.MaxPooling2D()(layers.BatchNormalization()(layers.Conv2D(16, 7, 2, use_bias=False)(x)))
    x = layers.DepthwiseConv2D(3, padding="same", activation="silu")(x)
    x = layers.BatchNormalization()(layers.Conv2D(32, 3, padding="same", use_bias=False)(x))
    return layers.GlobalAveragePooling2D()(layers.Activation("silu")(x))


def _transformer(x: KerasTensor) -> KerasTensor:
    """The layers of ViTs and ConvNeXts."""
    x = layers.Conv2D(16, 8, 8)(x)
    x = layers.LayerNormalization()(x + layers.DepthwiseConv2D(7, padding="same")(x))
    heads = ops.reshape(layers.Dense(48)(x), (-1, x.shape[1] * x.shape[2], 6, 8))
    x = x + ops.reshape(ops.dot_product_attention(*ops.split(heads, 3, 2)), (-1, *x.shape[1:]))
    return layers.GlobalAveragePooling2D()(layers.Activation("gelu")(x))


def _dense(x: KerasTensor) -> KerasTensor:
    x = layers.Dense(16, "tanh", name="first")(layers.Flatten()(x))
    return layers.Dense(16, "tanh", name="hidden")(x)


BODIES: dict[str, Callable[[KerasTensor], KerasTensor]] = {
    "convolutional": _convolutional,
    "transformer": _transformer,
    "dense": _dense,
}
