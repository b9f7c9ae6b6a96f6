"""Faster forms of stock layers, with the same weights and the same function.

Each keeps the class name of its parent, because Keras's weight files are keyed by class name.
"""

import os

import keras
import tensorflow as tf

from ..surgery.graph import all_operations
from . import cpu_forms, winograd
from .fast_blocks import faster_class, is_wide_depthwise, on_cpu_kernels, suits_cpu_forms

STEM, PLAIN_3X3 = (7, 2, "valid"), (3, 1, "same")  # Size, stride and padding.
LARGEST_STEM_BYTES = 400 * 2**20  # Of its input and output together.


def speed_up(model: keras.Model, *, for_gpu: bool = False) -> None:
    """Swaps in the faster layers, in place. Variables and names stay; the user's own subclasses are left alone."""
    for layer in all_operations(model):
        if type(layer) is keras.layers.Conv2D and (_is_stem(layer) or not for_gpu):
            layer.__class__ = Conv2D
            layer.for_gpu = for_gpu
        elif faster := faster_class(layer, for_gpu):
            layer.__class__ = faster


class Conv2D(keras.layers.Conv2D):
    """A stem for a GPU, or any convolution for a CPU. Where no other form would be faster, it runs as stock."""

    for_gpu: bool

    @tf.autograph.experimental.do_not_convert
    def convolution_op(self, inputs: tf.Tensor, kernel: keras.Variable) -> tf.Tensor:
        if (self.for_gpu and inputs.shape[1:].is_fully_defined()) or _is_large_stem(self, inputs):
            return _on_pixel_blocks(inputs, tf.convert_to_tensor(kernel))
        if is_wide_depthwise(self) and on_cpu_kernels():
            # Keras would compile the grouped convolution with XLA, whose CPU code for it is many times slower.
            by_channel = tf.reshape(tf.convert_to_tensor(kernel), [*self.kernel_size, -1, 1])
            if suits_cpu_forms(inputs):
                return cpu_forms.depthwise(inputs, by_channel)
            return tf.nn.depthwise_conv2d(inputs, by_channel, [1, 1, 1, 1], "SAME")
        if _cuts_patches(self) and on_cpu_kernels() and inputs.shape[1:].is_fully_defined():
            return _on_patches(inputs, tf.convert_to_tensor(kernel))
        if _has_geometry(self, *PLAIN_3X3) and _suits_winograd(inputs, self.filters):
            return winograd.convolve(inputs, tf.convert_to_tensor(kernel))
        if inputs.shape[0] == 1 and _runs_on_cpu_kernels(inputs) and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0":
            # For a lone image TensorFlow asks oneDNN for a layout that only its reference code has, 100 times slower.
            return super().convolution_op(tf.concat([inputs, inputs], 0), kernel)[:1]
        return super().convolution_op(inputs, kernel)


def _is_stem(layer: keras.layers.Conv2D) -> bool:
    return _has_geometry(layer, *STEM) and layer.built and layer.kernel.shape[2] <= 4


def _is_large_stem(layer: keras.layers.Conv2D, inputs: tf.Tensor) -> bool:
    """With AVX-512, oneDNN takes the gradient of a larger stem in its reference code, which needs minutes."""
    if not (_is_stem(layer) and inputs.shape.is_fully_defined() and _runs_on_cpu_kernels(inputs)):
        return False
    return inputs.shape[:3].num_elements() * (4 * inputs.shape[3] + layer.filters) > LARGEST_STEM_BYTES


def _cuts_patches(layer: keras.layers.Conv2D) -> bool:
    return layer.strides[0] > 1 and _has_geometry(layer, layer.strides[0], layer.strides[0], "valid")


def _has_geometry(layer: keras.layers.Conv2D, size: int, stride: int, padding: str) -> bool:
    plain = (layer.dilation_rate, layer.groups, layer.data_format) == ((1, 1), 1, "channels_last")
    return plain and (layer.kernel_size, layer.strides, layer.padding) == ((size, size), (stride, stride), padding)


def _suits_winograd(inputs: tf.Tensor, filters: int) -> bool:
    """It magnifies rounding errors, so it needs true float32. A GPU multiplies float32 matrices with fewer bits."""
    return (
        _runs_on_cpu_kernels(inputs) and inputs.shape.is_fully_defined() and winograd.saves_work(inputs.shape, filters)
    )


def _runs_on_cpu_kernels(inputs: tf.Tensor) -> bool:
    return inputs.dtype == tf.float32 and on_cpu_kernels()


def _on_patches(images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """As one product of matrices. With AVX-512, oneDNN has only its reference code for a wide kernel's gradient."""
    size, _, channels, filters = kernel.shape
    rows, columns = (side // size for side in images.shape[1:3])
    strips = tf.reshape(images[:, : rows * size, : columns * size], [-1, size, columns, size * channels])
    patches = tf.reshape(tf.transpose(strips, [0, 2, 1, 3]), [-1, size * size * channels])
    return tf.reshape(patches @ tf.reshape(kernel, [-1, filters]), [-1, rows, columns, filters])


def _on_pixel_blocks(images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """A stride-2 stem run at stride 1 on 2×2 blocks of pixels: three channels leave a GPU's matrix units idle."""
    _, height, width, channels = images.shape
    blocks = tf.nn.space_to_depth(tf.pad(images, [[0, 0], [0, height % 2], [0, width % 2], [0, 0]]), 2)
    side = (kernel.shape[0] + 1) // 2
    even = tf.pad(kernel, [[0, 1], [0, 1], [0, 0], [0, 0]])
    by_block = tf.transpose(tf.reshape(even, [side, 2, side, 2, -1]), [0, 2, 1, 3, 4])
    return tf.nn.conv2d(blocks, tf.reshape(by_block, [side, side, 4 * channels, -1]), 1, "VALID")
