"""Faster forms of the stock layers that transformers and ConvNeXts are made of. `fast.py` swaps them in."""

from typing import Any

import keras
import tensorflow as tf
from keras.src.ops import nn

from . import cpu_forms, cudnn_attention
from .xla import under_xla

FEWEST_VALUES = 2**16  # A smaller tensor would not repay the compilation.


def faster_class(operation: keras.Operation, for_gpu: bool) -> type | None:
    """The subclass that computes the same as this stock layer or operation, if there is one."""
    kind, layers = type(operation), keras.layers
    if kind is nn.DotProductAttention:
        is_plain = not (operation.is_causal or operation.attn_logits_soft_cap)
        return (CudnnAttention if for_gpu else DotProductAttention) if is_plain else None
    if for_gpu or not getattr(operation, "built", False):
        return None
    if kind is layers.Activation and operation.activation is keras.activations.gelu:
        return Activation
    if kind is layers.LayerNormalization and operation.center and operation.scale and not operation.rms_scaling:
        return LayerNormalization
    if kind is layers.Dense and operation.use_bias and not operation.quantization_mode:
        return Dense
    if kind is layers.DepthwiseConv2D and is_wide_depthwise(operation):
        return DepthwiseConv2D
    return None


def is_wide_depthwise(layer: keras.Layer) -> bool:
    """ConvNeXt's 7×7 layer. Keras's own ConvNeXt has it as a convolution with a group for each channel."""
    geometry = layer.kernel_size, layer.strides, layer.padding, layer.dilation_rate, layer.data_format
    if not layer.built or geometry != ((7, 7), (1, 1), "same", (1, 1), "channels_last"):
        return False
    if isinstance(layer, keras.layers.DepthwiseConv2D):
        return layer.depth_multiplier == 1
    return layer.groups == layer.filters and layer.kernel.shape[2] == 1


def on_cpu_kernels() -> bool:
    return not under_xla() and not tf.config.get_visible_devices("GPU")


def suits_cpu_forms(x: Any) -> bool:
    """Each new shape is compiled, so it must be known, and not change from call to call as it may when run eagerly."""
    is_large = isinstance(x, tf.Tensor) and (x.shape.num_elements() or 0) >= FEWEST_VALUES
    return is_large and tf.inside_function() and on_cpu_kernels() and x.dtype in (tf.float32, tf.bfloat16)


class Activation(keras.layers.Activation):
    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return cpu_forms.gelu(inputs) if suits_cpu_forms(inputs) else super().call(inputs)


class LayerNormalization(keras.layers.LayerNormalization):
    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if not (suits_cpu_forms(inputs) and keras.tree.flatten(self.axis) in ([-1], [inputs.shape.rank - 1])):
            return super().call(inputs)
        gamma, beta = (tf.cast(tf.convert_to_tensor(weight), tf.float32) for weight in (self.gamma, self.beta))
        return tf.cast(cpu_forms.layer_norm(inputs, gamma, beta, self.epsilon), self.compute_dtype)


class Dense(keras.layers.Dense):
    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not (suits_cpu_forms(inputs) and inputs.shape.rank > 2):
            return super().call(inputs, training=training)
        kernel, bias = (tf.cast(tf.convert_to_tensor(weight), inputs.dtype) for weight in (self.kernel, self.bias))
        return self.activation(cpu_forms.dense(inputs, kernel, bias))


class DepthwiseConv2D(keras.layers.DepthwiseConv2D):
    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if not suits_cpu_forms(inputs):
            return super().call(inputs)
        outputs = cpu_forms.depthwise(inputs, tf.convert_to_tensor(self.kernel))
        return self.activation(tf.nn.bias_add(outputs, tf.convert_to_tensor(self.bias)) if self.use_bias else outputs)


def _is_plain(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, more: tuple, options: dict[str, Any]) -> bool:
    """Self-attention, with no mask, bias or scale of its own."""
    given = [option for option in (*more, *options.values()) if option is not None]
    return not given and all((x.shape, x.dtype) == (query.shape, query.dtype) for x in (key, value))


class DotProductAttention(nn.DotProductAttention):
    @tf.autograph.experimental.do_not_convert
    def call(self, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, *more: Any, **options: Any) -> tf.Tensor:
        if suits_cpu_forms(query) and _is_plain(query, key, value, more, options):
            return cpu_forms.attention(query, key, value)
        return super().call(query, key, value, *more, **options)


class CudnnAttention(nn.DotProductAttention):
    @tf.autograph.experimental.do_not_convert
    def call(self, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, *more: Any, **options: Any) -> tf.Tensor:
        if cudnn_attention.suits(query) and _is_plain(query, key, value, more, options):
            return cudnn_attention.attention(query, key, value)
        return super().call(query, key, value, *more, **options)
