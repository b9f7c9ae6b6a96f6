"""Depthwise and pointwise convolutions, in the forms whose gradients a CPU's own kernels take fastest.

oneDNN has fast code for a depthwise kernel's gradient only up to a width of 3. Beyond, it is ten times slower.
"""

import numpy as np
import tensorflow as tf

from .cpu_forms import WithGradient

UNIT_STEPS = [1, 1, 1, 1]
PARTIAL_SHARE = 1 / 8  # The most that the partial sums of a kernel's gradient may add to the values that are read.


@tf.custom_gradient
def pointwise(images: tf.Tensor, kernel: tf.Tensor) -> WithGradient:
    """Applies a [1, 1, channels, filters] kernel as a product of matrices."""
    batch, (channels, filters) = images.shape[0], kernel.shape[2:]
    # The gradient of a small kernel is summed over stacks of images, or it would be work for one thread.
    most = PARTIAL_SHARE * images.shape[:3].num_elements() * (channels + filters) / (channels * filters)
    stacks = max((count for count in range(2, batch + 1) if batch % count == 0 and count <= most), default=1)
    rows, matrix = tf.reshape(images, [stacks, -1, channels]), tf.reshape(kernel, [channels, filters])

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        d_images = tf.matmul(tf.reshape(upstream, [-1, filters]), matrix, transpose_b=True)
        d_rows = tf.reshape(upstream, [stacks, -1, filters])
        if stacks == 1:
            d_kernel = tf.matmul(rows, d_rows, transpose_a=True)
        elif channels <= filters:
            d_kernel = _summed(tf.matmul(rows, d_rows, transpose_a=True))
        else:  # oneDNN copies the side that is transposed, so that is the narrower one.
            d_kernel = tf.transpose(_summed(tf.matmul(d_rows, rows, transpose_a=True)))
        return tf.reshape(d_images, images.shape), tf.reshape(d_kernel, kernel.shape)

    return tf.reshape(tf.raw_ops.BatchMatMulV2(x=rows, y=matrix), [*images.shape[:3], filters]), gradient


def gated_pointwise(images: tf.Tensor, gates: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Computes `pointwise(images * gates, kernel)`. The gates scale a kernel for each image, which is the smaller."""
    batch, (channels, filters) = images.shape[0], kernel.shape[2:]
    kernels = tf.reshape(gates, [batch, channels, 1]) * tf.reshape(kernel, [channels, filters])
    return tf.reshape(_by_image(tf.reshape(images, [batch, -1, channels]), kernels), [*images.shape[:3], filters])


@tf.custom_gradient
def _by_image(rows: tf.Tensor, kernels: tf.Tensor) -> WithGradient:
    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        d_kernels = tf.transpose(tf.matmul(upstream, rows, transpose_a=True), [0, 2, 1])
        return tf.matmul(upstream, kernels, transpose_b=True), d_kernels

    return tf.matmul(rows, kernels), gradient


@tf.custom_gradient
def channel_means(images: tf.Tensor) -> WithGradient:
    """Returns each image's mean of each channel, [batch, 1, 1, channels]. The gradient divides before it spreads."""
    pixels = images.shape[1] * images.shape[2]
    means = tf.cast(tf.reduce_mean(tf.cast(images, tf.float32), (1, 2), keepdims=True), images.dtype)
    return means, lambda upstream: tf.broadcast_to(tf.convert_to_tensor(upstream) / pixels, images.shape)


@tf.custom_gradient
def depthwise(images: tf.Tensor, kernel: tf.Tensor) -> WithGradient:
    """Convolves each channel at stride 1 with `same` padding, by an odd [size, size, channels, 1] kernel."""

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        upstream, size = tf.convert_to_tensor(upstream), kernel.shape[0]
        d_kernel = _by_columns(images, upstream) if size == 5 else _by_convolution(images, upstream, size)
        return tf.nn.depthwise_conv2d(upstream, kernel[::-1, ::-1], UNIT_STEPS, "SAME"), tf.cast(d_kernel, kernel.dtype)

    return tf.nn.depthwise_conv2d(images, kernel, UNIT_STEPS, "SAME"), gradient


@tf.custom_gradient
def halving_depthwise(images: tf.Tensor, kernel: tf.Tensor) -> WithGradient:
    """Convolves each channel at stride 2, as if half a kernel of zeros had been added on all sides."""
    steps, margins = [1, 2, 2, 1], [0, 0, *[kernel.shape[0] // 2] * 4, 0, 0]
    # On an even side, SAME pads like that for a kernel that is one longer.
    longer = tf.pad(kernel, [*([0, 1 - side % 2] for side in images.shape[1:3]), [0, 0], [0, 0]])

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        d_images = tf.nn.depthwise_conv2d_backprop_input(images.shape, longer, upstream, steps, "SAME")
        # oneDNN leaves explicit padding to TensorFlow's own code, which sums in the type that it gets.
        both = {"input": tf.cast(images, tf.float32), "out_backprop": tf.cast(upstream, tf.float32)}
        d_kernel = tf.raw_ops.DepthwiseConv2dNativeBackpropFilter(
            **both, filter_sizes=kernel.shape, strides=steps, padding="EXPLICIT", explicit_paddings=margins
        )
        return d_images, tf.cast(d_kernel, kernel.dtype)

    return tf.nn.depthwise_conv2d(images, longer, steps, "SAME"), gradient


def before_padding(images: tf.Tensor, margin: int) -> tf.Tensor | None:
    """Returns what traced images were made from, if that was by adding `margin` zeros on all sides. Else None."""
    if not _is_made_by(images, "Pad"):
        return None
    source, margins = images.op.inputs
    is_centred = np.array_equal(tf.get_static_value(margins), [[0, 0], [margin] * 2, [margin] * 2, [0, 0]])
    return source if is_centred and source.shape.is_fully_defined() else None


def before_gating(images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor] | None:
    """Returns the factors of traced images that were scaled by a gate for each image and channel. Else None."""
    if not _is_made_by(images, "Mul"):
        return None
    gate_shape = [images.shape[0], 1, 1, images.shape[3]]
    for source, gates in (tuple(images.op.inputs), tuple(images.op.inputs)[::-1]):
        if source.shape == images.shape and gates.shape == gate_shape:
            return source, gates
    return None


def _is_made_by(images: tf.Tensor, kind: str) -> bool:
    return tf.is_symbolic_tensor(images) and images.op.type == kind  # A constant that a trace captures has no op.


def _summed(stacks: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reduce_sum(tf.cast(stacks, tf.float32), 0), stacks.dtype)


def _by_columns(images: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
    """Returns a 5×5 kernel's gradient from those of two 5×3 kernels.

    The second sees each pair of pixels as one with twice the channels, so its columns are two pixels apart.
    """
    batch, height, width, channels = images.shape
    # oneDNN's fast code needs a map that is not smaller than the kernel.
    margins = [[0, 0], [0, max(0, 5 - height)], [0, max(width % 2, 4 - width)], [0, 0]]
    both = [tf.pad(x, margins) if any(map(any, margins)) else x for x in (images, upstream)]

    def three_columns(images: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
        found = tf.nn.depthwise_conv2d_backprop_filter(images, [5, 3, images.shape[3], 1], upstream, UNIT_STEPS, "SAME")
        return tf.cast(found, tf.float32)

    in_pairs = three_columns(*(tf.reshape(x, [batch, x.shape[1], -1, 2 * channels]) for x in both))
    apart = tf.reduce_sum(tf.reshape(in_pairs, [5, 3, 2, channels, 1]), 2)
    return tf.concat([apart[:, :1], three_columns(*both), apart[:, 2:]], 1)


def _by_convolution(images: tf.Tensor, upstream: tf.Tensor, size: int) -> tf.Tensor:
    """Returns the kernel's gradient as a convolution: of each image's channel by its own gradient."""
    batch, height, width, channels = images.shape
    planes = tf.reshape(tf.transpose(images, [1, 2, 0, 3]), [1, height, width, -1])
    filters = tf.reshape(tf.transpose(upstream, [1, 2, 0, 3]), [height, width, -1, 1])
    padded = tf.pad(planes, [[0, 0], [size // 2] * 2, [size // 2] * 2, [0, 0]])
    by_image = tf.nn.depthwise_conv2d(padded, filters, UNIT_STEPS, "VALID")
    return tf.reduce_sum(tf.cast(tf.reshape(by_image, [size, size, batch, channels, 1]), tf.float32), 2)
