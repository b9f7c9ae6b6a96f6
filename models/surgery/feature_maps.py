"""Cuts the head off a convolutional network, and keeps its last feature map at each stride."""

import math
from collections.abc import Callable

import keras

from ..errors import ModelError
from .graph import cut_points


def backbone_of(model: keras.Model, sized: keras.Model, load: Callable[[keras.Model], object] | None) -> keras.Model:
    """Returns a model of the feature maps by stride. Strides are read off `sized`, the same network at a fixed size."""
    graph, sized = _graph_of(model), _graph_of(sized)
    side, maps = sized.inputs[0].shape[1], {}
    for (tensor, maker), (like, _) in zip(cut_points(graph), cut_points(sized), strict=True):
        if len(like.shape) == 4 and like.shape[1] < side and not isinstance(maker, keras.layers.ZeroPadding2D):
            stride = 2 ** round(math.log2(side / like.shape[1]))
            # ConvNeXt's next stage begins with a norm.
            if not (stride in maps and isinstance(maker, keras.layers.LayerNormalization)):
                maps[stride] = tensor
    maps.pop(1, None)  # An unpadded convolution only trims the image.
    if not maps:
        raise ModelError(f"{model.name} has no feature maps to give. Choose a convolutional --model, such as resnet18.")
    if load:
        load(model)
    return keras.Model(graph.inputs[0], maps, name=f"{model.name}_features")


def for_input(backbone: keras.Model, shape: tuple[int | None, ...]) -> keras.Model:
    """Returns a model of the very same layers, for images of another size."""
    images = keras.Input(shape, name=backbone.inputs[0].name)
    return keras.models.clone_model(backbone, images, clone_function=lambda layer: layer)


def _graph_of(model: keras.Model) -> keras.Model:
    """Returns the model as a graph. A Sequential has none of its own, and the user's comes wrapped in another model."""
    for stack in (model, *model.layers[1:2]):
        if isinstance(stack, keras.Sequential) and len(stack.weights) == len(model.weights):
            return keras.Model(stack.inputs[0], stack.outputs[0])
    return model
