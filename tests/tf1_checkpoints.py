"""Checkpoints as TensorFlow 1 writes them, and slim's two networks in plain `tf.nn`, sharing no code with ours."""

import numpy as np
import tensorflow as tf


def save(prefix, variables, single_file=False):
    """`single_file` is the older format."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    names, tensors = list(variables), [tf.constant(value) for value in variables.values()]
    if single_file:
        tf.raw_ops.Save(filename=str(prefix), tensor_names=names, data=tensors)
    else:
        tf.raw_ops.SaveV2(prefix=str(prefix), tensor_names=names, shape_and_slices=[""] * len(names), tensors=tensors)
    return prefix


class Slim:
    """Makes up each variable as the network first asks for it."""

    def __init__(self, scale=True):
        self.variables, self._scale, self._rng = {}, scale, np.random.default_rng(0)

    def variable(self, name, shape, low, high):
        return self.variables.setdefault(name, low + (high - low) * self._rng.random(shape, np.float32))

    def kernel(self, name, *shape):
        bound = float(np.sqrt(6 / np.prod(shape[:2] if shape[3] == 1 else shape[:3])))
        return self.variable(name, shape, -bound, bound)

    def norm(self, x, scope, epsilon):
        depth = x.shape[-1]
        gamma = self.variable(f"{scope}/gamma", depth, 0.5, 1.5) if self._scale else None
        beta, mean = (self.variable(f"{scope}/{name}", depth, -0.3, 0.3) for name in ("beta", "moving_mean"))
        variance = self.variable(f"{scope}/moving_variance", depth, 0.5, 1.5)
        return tf.nn.batch_normalization(x, mean, variance, beta, gamma, epsilon)

    def conv(self, x, depth, size, scope, stride=1, padding="SAME", bias=False):
        x = tf.nn.conv2d(x, self.kernel(f"{scope}/weights", size, size, x.shape[-1], depth), stride, padding)
        return x + self.variable(f"{scope}/biases", depth, -0.3, 0.3) if bias else x

    def resnet_v2_50(self, x, classes):
        def activated(x, scope):
            return tf.nn.relu(self.norm(x, scope, 1e-5))

        def subsampled(x, depth, size, scope, stride, bias=False):
            """Slim's `conv2d_same` is defined as this, and written with explicit padding."""
            return self.conv(x, depth, size, scope, bias=bias)[:, ::stride, ::stride]

        x = tf.nn.max_pool2d(subsampled(x, 64, 7, "resnet_v2_50/conv1", 2, bias=True), 3, 2, "SAME")
        for block, units in enumerate((3, 4, 6, 3), 1):
            for unit in range(1, units + 1):
                scope, depth = f"resnet_v2_50/block{block}/unit_{unit}/bottleneck_v2", 32 * 2**block
                stride = 2 if unit == units and block < 4 else 1
                y = activated(x, f"{scope}/preact")
                x = (
                    self.conv(y, 4 * depth, 1, f"{scope}/shortcut", bias=True)
                    if unit == 1
                    else x[:, ::stride, ::stride]
                )
                y = activated(self.conv(y, depth, 1, f"{scope}/conv1"), f"{scope}/conv1/BatchNorm")
                y = activated(subsampled(y, depth, 3, f"{scope}/conv2", stride), f"{scope}/conv2/BatchNorm")
                x += self.conv(y, 4 * depth, 1, f"{scope}/conv3", bias=True)
        x = tf.reduce_mean(activated(x, "resnet_v2_50/postnorm"), (1, 2), keepdims=True)
        return self.conv(x, classes, 1, "resnet_v2_50/logits", bias=True)[:, 0, 0].numpy()

    def mobilenet_v1(self, x, classes):
        def activated(x, scope):
            return tf.nn.relu6(self.norm(x, f"{scope}/BatchNorm", 1e-3))

        x = activated(self.conv(x, 32, 3, "MobilenetV1/Conv2d_0", 2), "MobilenetV1/Conv2d_0")
        for index, depth in enumerate((64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024), 1):
            scope, stride = f"MobilenetV1/Conv2d_{index}", 2 if index in (2, 4, 6, 12) else 1
            kernel = self.kernel(f"{scope}_depthwise/depthwise_weights", 3, 3, x.shape[-1], 1)
            x = activated(tf.nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], "SAME"), f"{scope}_depthwise")
            x = activated(self.conv(x, depth, 1, f"{scope}_pointwise"), f"{scope}_pointwise")
        x = tf.nn.avg_pool2d(x, [min(7, side) for side in x.shape[1:3]], 2, "VALID")
        return self.conv(x, classes, 1, "MobilenetV1/Logits/Conv2d_1c_1x1", bias=True)[:, 0, 0].numpy()
