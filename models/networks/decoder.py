"""A light decoder in the manner of a U-Net, from any backbone's feature maps to a logit for each class and place."""

import keras
from keras import KerasTensor, layers

from ..surgery.tuning import above_backbone
from .pyramid import conv, fitted, norm, norm_relu

FULL_WIDTH_STRIDE = 8  # Each finer level has four times the places, so it gets half the channels.
COARSEST_STRIDE = 32
LEAST_WIDTH = 8
HEAD_GAIN = 3.0  # The logits grow this much faster, so a short run is not spent on becoming confident.


def segmenter(backbone: keras.Model, classes: int, width: int, finest: int) -> keras.Model:
    """Builds a model of [batch, height / finest, width / finest, classes], rounded up, on a backbone's maps by stride.

    From the coarsest map down, each level is enlarged, added to the backbone's map at its stride, and convolved.
    """
    images = backbone.inputs[0]
    maps = {1: images, **backbone.output}
    stride = max(finest, min(max(maps), max(COARSEST_STRIDE, min(backbone.output))))
    x: KerasTensor | None = None
    while stride >= finest:
        name, shape = f"decoder{stride}", tuple(-(-side // stride) for side in images.shape[1:3])
        terms = [] if x is None else [fitted(layers.UpSampling2D(name=f"{name}_up")(x), shape, f"{name}_up")]
        if stride in maps or x is None:
            known = max(known for known in maps if known <= stride)
            lateral = conv(_width_at(stride, width), 3 if known == 1 else 1, f"{name}_lateral", stride // known)
            terms.append(fitted(norm(lateral(maps[known]), f"{name}_lateral"), shape, name))
        x = layers.Add(name=f"{name}_add")(terms) if terms[1:] else terms[0]
        x = layers.ReLU(name=f"{name}_in")(x)
        x = norm_relu(conv(_width_at(max(finest, stride // 2), width), 3, f"{name}_conv")(x), name)
        stride //= 2
    x = layers.Rescaling(HEAD_GAIN, name="decoder_gain")(x)
    small = keras.initializers.RandomNormal(stddev=0.01)
    logits = layers.Conv2D(classes, 1, kernel_initializer=small, dtype="float32", name="head")(x)
    model = keras.Model(images, logits, name=backbone.name.removesuffix("_features") + "_segmenter")
    for layer in set(model.layers) - set(backbone.layers):
        above_backbone(layer)
    return model


def _width_at(stride: int, width: int) -> int:
    return max(min(width, LEAST_WIDTH), width * min(stride, FULL_WIDTH_STRIDE) // FULL_WIDTH_STRIDE)
