"""From pixel values of 0 to 255 to what a model takes. Traced, and exported with the model."""

import math

import tensorflow as tf

MEAN_AND_DEVIATION = {  # On the scale of 0 to 255, in the order of the model's channels.
    "none": ((0, 0, 0), (1, 1, 1)),
    "unit": ((0, 0, 0), (255, 255, 255)),
    "symmetric": ((127.5, 127.5, 127.5), (127.5, 127.5, 127.5)),
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "caffe": ((103.939, 116.779, 123.68), (1, 1, 1)),
    "vgg": ((123, 117, 104), (1, 1, 1)),
}


def normalise(images: tf.Tensor, kind: str) -> tf.Tensor:
    """Scales pixels by `kind`: a name in the table, `per_image`, or means and deviations in [0, 1], "R,G,B/R,G,B"."""
    values = tf.cast(images, tf.float32)
    if kind == "per_image":
        centred = values - tf.reduce_mean(values, (1, 2, 3), keepdims=True)
        spread = tf.sqrt(tf.reduce_mean(tf.square(centred), (1, 2, 3), keepdims=True))
        return centred / tf.maximum(spread, 1 / math.sqrt(values.shape[1:].num_elements() or 1))
    if kind == "caffe":
        values = tf.gather(values, [2, 1, 0], axis=3)
    custom = ([255 * float(number) for number in numbers.split(",")] for numbers in kind.split("/"))
    means, deviations = MEAN_AND_DEVIATION.get(kind) or custom
    return (values - _along_channels(means, values)) * _along_channels([1 / d for d in deviations], values)


def _along_channels(numbers: list[float] | tuple[float, ...], images: tf.Tensor) -> tf.Tensor:
    """Returns a constant to broadcast. A CPU does so for one number, or a row of pixels, far faster than for three."""
    if len(set(numbers)) == 1:
        return tf.constant(numbers[0], tf.float32)
    return tf.constant([numbers] * (images.shape[2] or 1), tf.float32)
