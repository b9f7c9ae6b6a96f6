"""Faster forms of stock layers, with the same weights and the same function.

Each keeps the class name of its parent, because Keras's weight files are keyed by class name.
"""

import os
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.eager import record

from ..surgery.graph import AttentionOperation, all_operations, fed_only_by
from . import cpu_forms, cudnn_attention, separable, winograd
from .xla import under_xla

STEM, PLAIN_3X3 = (7, 2, "valid"), (3, 1, "same")  # Size, stride and padding.
WIDE_DEPTHWISE = (7, 1, "same")  # ConvNeXt's, which Keras's own ConvNeXt has as a grouped convolution.
FASTER_DEPTHWISE = (WIDE_DEPTHWISE, (5, 1, "same"), (5, 2, "valid"), (3, 2, "valid"))
ACTIVATION_FORMS = {
    keras.activations.gelu: cpu_forms.gelu,
    keras.activations.silu: cpu_forms.silu,
    keras.activations.hard_silu: cpu_forms.hard_silu,
}
LARGEST_STEM_BYTES = 400 * 2**20  # Of its input and output together.
FEWEST_VALUES = 2**16  # A smaller tensor would not repay the compilation of a CPU form.


def speed_up(model: keras.Model, *, for_gpu: bool = False) -> None:
    """Swaps in the faster layers, in place. Variables and names stay; the user's own subclasses are left alone."""
    for layer in all_operations(model):
        if faster := _faster_class(layer, for_gpu):
            layer.__class__ = faster
        if faster is Conv2D:
            layer.for_gpu = for_gpu
    # Folding the gates bypasses their product, so nobody may be able to ask for the gradient of that.
    for layer in fed_only_by(model, keras.layers.Multiply):
        if type(layer) is Conv2D:
            layer.folds_gates = True


def _faster_class(operation: keras.Operation, for_gpu: bool) -> type | None:
    """Returns the faster subclass for this stock layer or operation, or None."""
    kind, layers = type(operation), keras.layers
    if kind is layers.Conv2D:
        return Conv2D if _is_stem(operation) or not for_gpu else None
    if kind is AttentionOperation:
        is_plain = not (operation.is_causal or operation.attn_logits_soft_cap)
        return (CudnnAttention if for_gpu else DotProductAttention) if is_plain else None
    if for_gpu or not getattr(operation, "built", False):
        return None
    if kind is layers.Activation and any(operation.activation is known for known in ACTIVATION_FORMS):
        return Activation
    if kind is layers.LayerNormalization and operation.center and operation.scale and not operation.rms_scaling:
        return LayerNormalization
    if kind is layers.Dense and operation.use_bias and not operation.quantization_mode:
        return Dense
    if kind is layers.DepthwiseConv2D and operation.depth_multiplier == 1 and _geometry(operation) in FASTER_DEPTHWISE:
        return DepthwiseConv2D
    if kind is layers.GlobalAveragePooling2D and operation.data_format == "channels_last":
        return GlobalAveragePooling2D
    return None


class Conv2D(keras.layers.Conv2D):
    """A stem for a GPU, or any convolution for a CPU. Where no other form would be faster, it runs as stock."""

    for_gpu: bool
    folds_gates = False

    @tf.autograph.experimental.do_not_convert
    def convolution_op(self, inputs: tf.Tensor, kernel: keras.Variable) -> tf.Tensor:
        if (self.for_gpu and inputs.shape[1:].is_fully_defined()) or _is_large_stem(self, inputs):
            return _on_pixel_blocks(inputs, tf.convert_to_tensor(kernel))
        if _is_wide_depthwise(self) and _on_cpu_kernels():
            # Keras would compile the grouped convolution with XLA, whose CPU code for it is many times slower.
            by_channel = tf.reshape(tf.convert_to_tensor(kernel), [*self.kernel_size, -1, 1])
            if _suits_cpu_forms(inputs):
                return separable.depthwise(inputs, by_channel)
            return tf.nn.depthwise_conv2d(inputs, by_channel, [1, 1, 1, 1], "SAME")
        if _has_geometry(self, 1, 1, self.padding) and _suits_cpu_forms(inputs, 1) and _is_taped(inputs, kernel):
            folds = self.folds_gates and inputs.shape[1] * inputs.shape[2] >= 2 * self.filters
            if folds and (factors := separable.before_gating(inputs)):
                return separable.gated_pointwise(*factors, tf.convert_to_tensor(kernel))
            return separable.pointwise(inputs, tf.convert_to_tensor(kernel))
        if _cuts_patches(self) and _on_cpu_kernels() and inputs.shape[1:].is_fully_defined():
            return _on_patches(inputs, tf.convert_to_tensor(kernel))
        if _has_geometry(self, *PLAIN_3X3) and (tiling := _winograd_tiling(inputs, self.filters)):
            return winograd.convolve(inputs, tf.convert_to_tensor(kernel), tiling)
        if _is_slow_alone(inputs, kernel):
            return super().convolution_op(tf.concat([inputs, inputs], 0), kernel)[:1]
        return super().convolution_op(inputs, kernel)


class Activation(keras.layers.Activation):
    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        # In inference, TensorFlow can fuse a plain SiLU with the convolution before it.
        if _suits_cpu_forms(inputs) and (self.activation is keras.activations.gelu or _is_taped(inputs)):
            return ACTIVATION_FORMS[self.activation](inputs)
        return super().call(inputs)


class LayerNormalization(keras.layers.LayerNormalization):
    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if not (_suits_cpu_forms(inputs) and keras.tree.flatten(self.axis) in ([-1], [inputs.shape.rank - 1])):
            return super().call(inputs)
        gamma, beta = (tf.cast(tf.convert_to_tensor(weight), tf.float32) for weight in (self.gamma, self.beta))
        return tf.cast(cpu_forms.layer_norm(inputs, gamma, beta, self.epsilon), self.compute_dtype)


class Dense(keras.layers.Dense):
    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not (_suits_cpu_forms(inputs) and inputs.shape.rank > 2):
            return super().call(inputs, training=training)
        kernel, bias = (tf.cast(tf.convert_to_tensor(weight), inputs.dtype) for weight in (self.kernel, self.bias))
        return self.activation(cpu_forms.dense(inputs, kernel, bias))


class DepthwiseConv2D(keras.layers.DepthwiseConv2D):
    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if not (_suits_cpu_forms(inputs) and _is_taped(inputs, self.kernel)):
            return super().call(inputs)
        if self.padding == "same":
            outputs = separable.depthwise(inputs, tf.convert_to_tensor(self.kernel))
        elif (unpadded := separable.before_padding(inputs, self.kernel_size[0] // 2)) is not None:
            outputs = separable.halving_depthwise(unpadded, tf.convert_to_tensor(self.kernel))
        else:
            return super().call(inputs)
        return self.activation(tf.nn.bias_add(outputs, tf.convert_to_tensor(self.bias)) if self.use_bias else outputs)


class GlobalAveragePooling2D(keras.layers.GlobalAveragePooling2D):
    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if not (_suits_cpu_forms(inputs) and _is_taped(inputs)):
            return super().call(inputs)
        means = separable.channel_means(inputs)
        return means if self.keepdims else tf.reshape(means, [inputs.shape[0], -1])


def _is_plain(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, more: tuple, options: dict[str, Any]) -> bool:
    """Returns whether it is self-attention, with no mask, bias or scale of its own."""
    given = [option for option in (*more, *options.values()) if option is not None]
    return not given and all((x.shape, x.dtype) == (query.shape, query.dtype) for x in (key, value))


class DotProductAttention(AttentionOperation):
    @tf.autograph.experimental.do_not_convert
    def call(self, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, *more: Any, **options: Any) -> tf.Tensor:
        if _suits_cpu_forms(query) and _is_plain(query, key, value, more, options):
            return cpu_forms.attention(query, key, value)
        return super().call(query, key, value, *more, **options)


class CudnnAttention(AttentionOperation):
    @tf.autograph.experimental.do_not_convert
    def call(self, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, *more: Any, **options: Any) -> tf.Tensor:
        if cudnn_attention.suits(query) and _is_plain(query, key, value, more, options):
            return cudnn_attention.attention(query, key, value)
        return super().call(query, key, value, *more, **options)


def _is_wide_depthwise(layer: keras.layers.Conv2D) -> bool:
    by_channel = layer.built and layer.groups == layer.filters and layer.kernel.shape[2] == 1
    return by_channel and _geometry(layer) == WIDE_DEPTHWISE


def _is_taped(*values: tf.Tensor | keras.Variable) -> bool:
    """Returns whether a gradient will be taken through any of these."""
    return record.should_record_backprop([tf.convert_to_tensor(value) for value in values])


def _on_cpu_kernels() -> bool:
    return not under_xla() and not tf.config.get_visible_devices("GPU")


def _suits_cpu_forms(x: Any, fewest: int | None = None) -> bool:
    """Returns whether the tensor is large and traced with a known shape, as each new shape costs a compilation."""
    is_large = isinstance(x, tf.Tensor) and (x.shape.num_elements() or 0) >= (fewest or FEWEST_VALUES)
    return is_large and tf.inside_function() and _on_cpu_kernels() and x.dtype in (tf.float32, tf.bfloat16)


def _is_stem(layer: keras.layers.Conv2D) -> bool:
    return _has_geometry(layer, *STEM) and layer.built and layer.kernel.shape[2] <= 4


def _is_large_stem(layer: keras.layers.Conv2D, inputs: tf.Tensor) -> bool:
    """Returns whether a stem is so large that oneDNN, with AVX-512, would take minutes over its gradient."""
    if not (_is_stem(layer) and inputs.shape.is_fully_defined() and _is_float32_on_cpu(inputs)):
        return False
    return inputs.shape[:3].num_elements() * (4 * inputs.shape[3] + layer.filters) > LARGEST_STEM_BYTES


def _cuts_patches(layer: keras.layers.Conv2D) -> bool:
    return layer.strides[0] > 1 and _has_geometry(layer, layer.strides[0], layer.strides[0], "valid")


def _geometry(layer: keras.Layer) -> tuple[int, int, str]:
    """Returns a convolution's size, stride and padding. The size is 0 unless it is square, undilated and NHWC."""
    (size, width), (stride, across) = layer.kernel_size, layer.strides
    is_plain = (width, across, layer.dilation_rate, layer.data_format) == (size, stride, (1, 1), "channels_last")
    return size if is_plain else 0, stride, layer.padding


def _has_geometry(layer: keras.layers.Conv2D, size: int, stride: int, padding: str) -> bool:
    return layer.groups == 1 and _geometry(layer) == (size, stride, padding)


def _winograd_tiling(inputs: tf.Tensor, filters: int) -> winograd.Tiling | None:
    """Returns the tiling if Winograd's form gains. It magnifies rounding errors, so it needs a CPU's true float32."""
    is_possible = _is_float32_on_cpu(inputs) and inputs.shape.is_fully_defined()
    return winograd.best_tiling(inputs.shape, filters) if is_possible else None


def _is_slow_alone(inputs: tf.Tensor, kernel: keras.Variable) -> bool:
    """Returns whether it is a lone image that oneDNN would convolve in its reference code, 100 times slower."""
    if inputs.shape[0] != 1 or not _is_float32_on_cpu(inputs) or os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0":
        return False
    values = tf.convert_to_tensor(kernel)  # Only for a constant does TensorFlow let oneDNN choose the layout.
    return not (tf.is_symbolic_tensor(values) and values.op.type == "Const")


def _is_float32_on_cpu(inputs: tf.Tensor) -> bool:
    return inputs.dtype == tf.float32 and _on_cpu_kernels()


def _on_patches(images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Embeds patches by one product of matrices. With AVX-512, oneDNN is very slow for a wide kernel's gradient."""
    size, _, channels, filters = kernel.shape
    rows, columns = (side // size for side in images.shape[1:3])
    strips = tf.reshape(images[:, : rows * size, : columns * size], [-1, size, columns, size * channels])
    patches = tf.reshape(tf.transpose(strips, [0, 2, 1, 3]), [-1, size * size * channels])
    return tf.reshape(patches @ tf.reshape(kernel, [-1, filters]), [-1, rows, columns, filters])


def _on_pixel_blocks(images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Runs a stride-2 stem at stride 1 on 2×2 blocks of pixels: three channels leave a GPU's matrix units idle."""
    _, height, width, channels = images.shape
    blocks = tf.nn.space_to_depth(tf.pad(images, [[0, 0], [0, height % 2], [0, width % 2], [0, 0]]), 2)
    side = (kernel.shape[0] + 1) // 2
    even = tf.pad(kernel, [[0, 1], [0, 1], [0, 0], [0, 0]])
    by_block = tf.transpose(tf.reshape(even, [side, 2, side, 2, -1]), [0, 2, 1, 3, 4])
    return tf.nn.conv2d(blocks, tf.reshape(by_block, [side, side, 4 * channels, -1]), 1, "VALID")
