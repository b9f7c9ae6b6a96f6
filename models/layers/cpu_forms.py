"""Activations and the parts of a transformer, for a CPU's own kernels, with their gradients written out.

Outside XLA each arithmetic op is a pass through memory, and a GELU's gradient has a dozen. XLA makes one pass of them,
but multiplies matrices more slowly than oneDNN, so only the arithmetic between the products is compiled.
"""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

WithGradient = tuple[tf.Tensor, Callable]
Elementwise = Callable[[tf.Tensor], tf.Tensor]


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a function to compute in float32. Its first result gets the type of its first argument."""

    def in_float32(*tensors: tf.Tensor) -> Any:
        first, *others = tf.nest.flatten(function(*(tf.cast(tensor, tf.float32) for tensor in tensors)))
        result = tf.cast(first, tensors[0].dtype)
        return (result, *others) if others else result

    in_float32.__name__ = function.__name__
    return tf.function(in_float32, jit_compile=True, autograph=False)


def _untaped(*tensors: tf.Tensor) -> list[tf.Tensor]:
    """Hides tensors from the tape, under which a compiled function would write out all of its inner values."""
    return [tf.stop_gradient(tensor) for tensor in tensors]


def _gated(name: str, gate: Elementwise, slope: Elementwise) -> Elementwise:
    """Returns the activation `x * gate(x)`, where `slope` is the gate's derivative."""

    def forward(x: tf.Tensor) -> tf.Tensor:
        return x * gate(x)

    def backward(upstream: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        return upstream * (gate(x) + x * slope(x))

    forward.__name__, backward.__name__ = name, f"{name}_gradient"
    value, gradient = _compiled(forward), _compiled(backward)

    @tf.custom_gradient
    def of_vector(x: tf.Tensor) -> WithGradient:
        return value(*_untaped(x)), lambda upstream: gradient(tf.convert_to_tensor(upstream), x)

    return lambda x: tf.reshape(of_vector(tf.reshape(x, [-1])), x.shape)  # Tensors of one size share a compilation.


gelu = _gated(
    "gelu",
    lambda x: 0.5 + 0.5 * tf.math.erf(x * math.sqrt(0.5)),
    lambda x: tf.exp(-0.5 * x * x) * (2 * math.pi) ** -0.5,
)
# XLA's tanh is quicker than its sigmoid.
silu = _gated("silu", lambda x: 0.5 + 0.5 * tf.tanh(0.5 * x), lambda x: 0.25 - 0.25 * tf.square(tf.tanh(0.5 * x)))
hard_silu = _gated("hard_silu", lambda x: tf.nn.relu6(x + 3) / 6, lambda x: tf.where(tf.abs(x) < 3, 1 / 6, 0.0))


def _standardised(x: tf.Tensor, epsilon: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    inverse_deviation = tf.math.rsqrt(tf.reduce_mean(centred * centred, -1, keepdims=True) + epsilon)
    return centred * inverse_deviation, inverse_deviation


@_compiled
def _layer_norm(x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: tf.Tensor) -> tf.Tensor:
    return _standardised(x, epsilon)[0] * gamma + beta


@_compiled
def _layer_norm_gradient(upstream: tf.Tensor, x: tf.Tensor, gamma: tf.Tensor, epsilon: tf.Tensor) -> Any:
    standard, inverse_deviation = _standardised(x, epsilon)
    d_standard = upstream * gamma
    along = tf.reduce_mean(d_standard * standard, -1, keepdims=True)
    d_x = inverse_deviation * (d_standard - tf.reduce_mean(d_standard, -1, keepdims=True) - standard * along)
    return d_x, tf.reduce_sum(upstream * standard, 0), tf.reduce_sum(upstream, 0)


def layer_norm(x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Normalises over the last axis. `gamma` and `beta` are float32."""

    @tf.custom_gradient
    def normalise(rows: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> WithGradient:
        def gradient(upstream: tf.Tensor) -> Any:
            return _layer_norm_gradient(tf.convert_to_tensor(upstream), rows, gamma, tf.constant(epsilon, tf.float32))

        return _layer_norm(*_untaped(rows, gamma, beta), tf.constant(epsilon, tf.float32)), gradient

    return tf.reshape(normalise(tf.reshape(x, [-1, x.shape[-1]]), gamma, beta), x.shape)


@tf.custom_gradient
def dense(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> WithGradient:
    """Applies a dense layer to all rows as one matrix, whose product oneDNN fuses with the bias."""
    rows = tf.reshape(x, [-1, x.shape[-1]])

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        upstream = tf.reshape(upstream, [-1, kernel.shape[1]])
        d_x = tf.reshape(tf.matmul(upstream, kernel, transpose_b=True), x.shape)
        d_kernel = tf.reshape(tf.matmul(rows[None], upstream[None], transpose_a=True), kernel.shape)
        return d_x, d_kernel, tf.raw_ops.BiasAddGrad(out_backprop=upstream)

    return tf.reshape(tf.nn.bias_add(rows @ kernel, bias), [*x.shape[:-1], -1]), gradient


@_compiled
def _softmax_gradient(d_shares: tf.Tensor, shares: tf.Tensor, mixed: tf.Tensor, d_mixed: tf.Tensor) -> tf.Tensor:
    return shares * (d_shares - tf.reduce_sum(mixed * d_mixed, -1, keepdims=True))


@tf.custom_gradient
def attention(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> WithGradient:
    """Computes self-attention of [batch, tokens, heads, channels] tensors."""

    def swap(x: tf.Tensor) -> tf.Tensor:
        return tf.transpose(x, [0, 2, 1, 3])

    scale = query.shape[-1] ** -0.5
    query, key, value = swap(query) * scale, swap(key), swap(value)
    shares = tf.nn.softmax(tf.matmul(query, key, transpose_b=True))
    mixed = shares @ value

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        d_mixed = swap(upstream)
        d_logits = _softmax_gradient(tf.matmul(d_mixed, value, transpose_b=True), shares, mixed, d_mixed)
        d_key, d_value = tf.matmul(d_logits, query, transpose_a=True), tf.matmul(shares, d_mixed, transpose_a=True)
        return swap(d_logits @ key) * scale, swap(d_key), swap(d_value)

    return swap(mixed), gradient
