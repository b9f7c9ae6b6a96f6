"""A feature pyramid and a one-stage head in the manner of FCOS, on any backbone."""

import math

import keras
from keras import KerasTensor, layers

from ..detection.dense import Grid
from ..errors import ModelError
from ..surgery.tuning import above_backbone

OBJECT_PRIOR = 0.01  # Nearly all points are background; starting there keeps the first losses small.
TOWER_DEPTH = 2


def pyramid_detector(backbone: keras.Model, grid: Grid, classes: int, width: int) -> keras.Model:
    """Builds a detector of [batch, points, 4 + classes] on a backbone whose outputs are its feature maps by stride."""
    levels = _pyramid(backbone.output, grid, width)
    prior = math.log(OBJECT_PRIOR / (1 - OBJECT_PRIOR))
    towers = [_tower(levels, width, 4, 0.0, "head_boxes"), _tower(levels, width, classes, prior, "head_classes")]
    outputs = layers.Concatenate(dtype="float32", name="outputs")(towers)
    model = keras.Model(backbone.inputs[0], outputs, name=backbone.name.removesuffix("_features") + "_detector")
    for layer in set(model.layers) - set(backbone.layers):
        above_backbone(layer)
    return model


def _pyramid(maps: dict[int, KerasTensor], grid: Grid, width: int) -> dict[int, KerasTensor]:
    """Returns the levels: the backbone's map at each stride, plus the level above. A short backbone is extended."""
    strides, laterals = grid.strides, {}
    if min(maps) > strides[-1]:
        raise ModelError(f"The backbone's first map has a stride of {min(maps)}. Give a max_stride of that or more.")
    stride = max((known for known in maps if known <= strides[0]), default=min(maps))
    while stride <= strides[-1]:
        if stride in maps:
            x = maps[stride]
        else:
            x = norm_relu(conv(width, 3, f"pyramid{stride}_down", 2)(x), f"pyramid{stride}_down")
        if stride >= strides[0]:
            laterals[stride] = norm(conv(width, 1, f"pyramid{stride}_lateral")(x), f"pyramid{stride}_lateral")
        stride *= 2

    levels, shapes = {}, dict(zip(strides, grid.shapes, strict=True))
    for stride in reversed(strides):
        name = f"pyramid{stride}"
        terms = [fitted(laterals[stride], shapes[stride], name)] if stride in laterals else []
        if stride < strides[-1]:
            terms.append(fitted(layers.UpSampling2D(name=f"{name}_up")(x), shapes[stride], f"{name}_up"))
        x = layers.Add(name=f"{name}_add")(terms) if terms[1:] else terms[0]
        levels[stride] = norm_relu(conv(width, 3, f"{name}_conv")(x), name)
    return dict(sorted(levels.items()))


def _tower(levels: dict[int, KerasTensor], width: int, values: int, bias: float, name: str) -> KerasTensor:
    """Applies one head to all levels. They share its kernels, so an object teaches every size, but not its norms."""
    for depth in range(1, TOWER_DEPTH + 1):
        shared = conv(width, 3, f"{name}{depth}")
        levels = {stride: norm_relu(shared(x), f"{name}{depth}_{stride}") for stride, x in levels.items()}
    kernel, biases = keras.initializers.RandomNormal(stddev=0.01), keras.initializers.Constant(bias)
    last = layers.Conv2D(values, 1, kernel_initializer=kernel, bias_initializer=biases, dtype="float32", name=name)
    rows = [
        layers.Reshape((x.shape[1] * x.shape[2], values), dtype="float32", name=f"{name}_{stride}_rows")(last(x))
        for stride, x in levels.items()
    ]
    return layers.Concatenate(1, dtype="float32", name=f"{name}_concat")(rows) if rows[1:] else rows[0]


def fitted(x: KerasTensor, shape: tuple[int, int], name: str) -> KerasTensor:
    """Pads or crops a map to `shape`: backbones round their sizes in different ways, and some do not pad."""
    gaps = [wanted - side for wanted, side in zip(shape, x.shape[1:3], strict=True)]
    if max(gaps) > 0:
        x = layers.ZeroPadding2D([(max(0, gap) // 2, (max(0, gap) + 1) // 2) for gap in gaps], name=f"{name}_pad")(x)
    if min(gaps) < 0:
        x = layers.Cropping2D([(0, max(0, -gap)) for gap in gaps], name=f"{name}_crop")(x)
    return x


def conv(width: int, size: int, name: str, stride: int = 1) -> layers.Conv2D:
    return layers.Conv2D(width, size, stride, "same", use_bias=False, name=name)


def norm(x: KerasTensor, name: str) -> KerasTensor:
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-3, name=f"{name}_bn")(x)


def norm_relu(x: KerasTensor, name: str) -> KerasTensor:
    return layers.ReLU(name=f"{name}_relu")(norm(x, name))
