"""The network of Jordan's "94% on CIFAR-10 in 3.29 Seconds on a Single GPU" (2024), for images of about 32 px."""

from collections.abc import Iterable

import keras
import numpy as np
from keras import KerasTensor, layers

from ..spec import InputShape
from ..surgery.graph import all_layers
from .blocks import classifier, fixed_size

WIDTHS, PATCH = (64, 256, 256), 2
SMALLEST_SIDE = 9  # The stem takes a pixel off, and each block halves the rest.
VARIANCE_FLOOR = 5e-4  # As a share of a pixel's. It limits how much the stem magnifies noise.


def airbench(input_shape: InputShape, num_outputs: int) -> keras.Model:
    """Builds the network. Its stem's kernel does not learn, and is random until `fit_whitening` sets it."""
    fixed_size(input_shape, "airbench", SMALLEST_SIDE)
    images = keras.Input(input_shape, name="images")
    stem = layers.Conv2D(2 * PATCH**2 * input_shape[2], PATCH, name="whiten")
    x = layers.Activation("gelu", name="whiten_act")(stem(images))
    stem.kernel.trainable, stem.whitens = False, True
    for number, width in enumerate(WIDTHS, 1):
        x = layers.MaxPooling2D(2, name=f"block{number}_pool")(_conv(x, width, f"block{number}_conv1"))
        x = _activated(x, f"block{number}", 1)
        x = _activated(_conv(x, width, f"block{number}_conv2"), f"block{number}", 2)
    small = keras.initializers.VarianceScaling(1 / WIDTHS[-1], "fan_in", "uniform")
    features = layers.GlobalMaxPooling2D(name="global_pool")(x)
    return classifier(images, features, num_outputs, "airbench", use_bias=False, kernel_initializer=small)


def _conv(x: KerasTensor, filters: int, name: str) -> KerasTensor:
    """Applies a 3×3 convolution whose first filters start as the identity."""
    initializer = keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")
    layer = layers.Conv2D(filters, 3, padding="same", use_bias=False, kernel_initializer=initializer, name=name)
    outputs, channels = layer(x), x.shape[-1]
    kernel = np.array(layer.kernel.numpy())
    kernel[..., :channels] = np.pad(np.eye(channels)[None, None], [(1, 1), (1, 1), (0, 0), (0, 0)])
    layer.kernel.assign(kernel)
    return outputs


def _activated(x: KerasTensor, block: str, nth: int) -> KerasTensor:
    # The statistics have a short memory, since a whole run is a few hundred steps.
    x = layers.BatchNormalization(momentum=0.6, epsilon=1e-5, scale=False, name=f"{block}_bn{nth}")(x)
    return layers.Activation("gelu", name=f"{block}_act{nth}")(x)


def whitening_stem(model: keras.Model) -> keras.layers.Conv2D | None:
    """Returns the model's convolution that is to be fitted to the training images, if it has one."""
    return next((layer for layer in all_layers(model) if getattr(layer, "whitens", False)), None)


def fit_whitening(stem: keras.layers.Conv2D, batches: Iterable[np.ndarray]) -> None:
    """Sets the stem's kernel from batches of the model's inputs.

    Its first half of filters then gives uncorrelated values with a mean square near 1, and the second their negatives.
    """
    *window, channels, _ = stem.kernel.shape
    size = int(np.prod(window)) * channels
    products, count = np.zeros((size, size)), 0
    for batch in batches:
        windows = np.lib.stride_tricks.sliding_window_view(np.asarray(batch, np.float64), window, (1, 2))
        patches = np.moveaxis(windows, 3, -1).reshape(-1, size)
        products, count = products + patches.T @ patches, count + len(patches)
    moments = products / max(1, count)
    floor = VARIANCE_FLOOR * (moments.trace() / size or 1)
    # Equal eigenvalues, as of grey images, and the vectors' signs would be left to the linear algebra library.
    uneven = np.sqrt(np.arange(1, size + 1))
    variances, directions = np.linalg.eigh(moments + np.diag(floor * (1 + 1e-3 * uneven)))
    filters = directions * np.copysign(variances**-0.5, uneven @ directions)
    stem.kernel.assign(np.concatenate([filters, -filters], 1).reshape(stem.kernel.shape))
