"""Batch norm of a large group of images on a CPU, in two passes through memory.

oneDNN's forward kernel takes as long as four. Its gradient is fast, and stays.
"""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

FEWEST_VALUES = 2**19  # A smaller group would not repay the compilation that each shape costs.
SLICES = 8


def suits(images: tf.Tensor) -> bool:
    is_large = images.dtype == tf.float32 and (images.shape.num_elements() or 0) >= FEWEST_VALUES
    return is_large and tf.inside_function() and not tf.config.get_visible_devices("GPU")


def normalise(
    images: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the outputs, the mean and the biased variance."""
    mean, variance = _moments(tf.stop_gradient(tf.reshape(images, [-1, images.shape[3]])))
    moments = {"reserve_space_1": mean, "reserve_space_2": variance, "reserve_space_3": tf.zeros([0])}

    @tf.custom_gradient
    def normalised(x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            found = tf.raw_ops.FusedBatchNormGradV3(y_backprop=upstream, x=x, scale=gamma, epsilon=epsilon, **moments)
            return found[:3]

        scale = gamma * tf.math.rsqrt(variance + epsilon)
        # As a convolution and a bias, the scale and the shift become one kernel.
        scaled = tf.nn.depthwise_conv2d(x, tf.reshape(scale, [1, 1, -1, 1]), [1, 1, 1, 1], "VALID")
        outputs = tf.nn.bias_add(scaled, beta - mean * scale)
        # Grappler would try to fuse a residual sum with them too, fail, and drop all of its work on the step.
        return tf.ensure_shape(outputs, x.shape), gradient

    return normalised(images, gamma, beta), mean, variance


def _moments(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    count = rows.shape[0]
    # Measured from near its mean, a channel that lies far from 0 keeps its variance in float32.
    # Among √count rows, one huge value moves the origin by no more than the deviation that it causes.
    origin = tf.reduce_mean(tf.gather(rows, np.arange(0, count, math.isqrt(count) | 1)), 0)
    slices = tf.reshape(rows, [math.gcd(count, SLICES), -1, rows.shape[1]])
    offset, square = (tf.raw_ops.BiasAddGrad(out_backprop=sums) / count for sums in _summed(slices, origin))
    return origin + offset, tf.maximum(square - tf.square(offset), 0.0)


@tf.function(jit_compile=True, autograph=False)
def _summed(slices: tf.Tensor, origin: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Adds up the slices' distances from `origin`, and their squares. XLA's own reductions are slower on a CPU."""
    distances = [one - origin for one in tf.unstack(slices)]
    return tf.add_n(distances), tf.add_n([tf.square(one) for one in distances])
