"""Batch norm that takes its statistics over groups of consecutive examples, inside one part.

The moving statistics follow the mean over the groups, so they too are the same however the batch is cut.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from ..keras_private import is_stock_batch_norm
from . import cpu_batch_norm
from .traces import sides_of, with_rank_of

Normalised = tuple[tf.Tensor, tf.Tensor, tf.Tensor]  # The outputs, and each group's mean and biased variance.
WITHIN_GROUP = (1, 2, 3)  # Of [groups, examples, height, width, channels].


class OneGroupAPart(Exception):
    """The model's groups cannot be told apart inside a part, so each part must be a single group."""


class Groups(NamedTuple):
    """How a part's rows are grouped."""

    rows: int | None  # None if that is not known while tracing; there is then one group.
    number: int = 1  # Of groups. 0 makes every batch norm use its moving statistics.
    real: tf.Tensor | None = None  # bool [rows]: False for the padding of a short batch.


def is_batch_norm(layer: keras.Layer) -> bool:
    """Returns whether the layer normalises by the statistics of its batch in training."""
    return isinstance(layer, keras.layers.BatchNormalization) and layer.trainable


@tf.autograph.experimental.do_not_convert
def batch_norm(
    layer: keras.layers.BatchNormalization, groups: Groups, scope: Any, inputs: tf.Tensor, *more: Any, **options: Any
) -> tf.Tensor:
    """Stands in for the layer's `call`, within a stateless `scope`."""
    kind, is_stock = type(layer), is_stock_batch_norm(layer) and not (layer.renorm or more)
    if not groups.number or (is_stock and not options.get("training")):
        return kind.call(layer, inputs, *more, **options | ({"training": False} if "training" in options else {}))
    if inputs.shape[0] != groups.rows or layer.axis % inputs.shape.rank == 0:
        if groups.number > 1:  # As after a model has joined two views end to end.
            raise OneGroupAPart
        groups = Groups(inputs.shape[0])
    if not is_stock or layer.variable_dtype != "float32" or layer.axis % inputs.shape.rank == 0:
        return _by_own_call(layer, groups, scope, inputs, more, options)

    inputs = inputs if inputs.dtype.is_floating else tf.cast(inputs, tf.float32)
    channels, mask = inputs.shape[layer.axis], options.get("mask")
    gamma = tf.convert_to_tensor(layer.gamma.value) if layer.scale else tf.ones([channels])
    beta = tf.convert_to_tensor(layer.beta.value) if layer.center else tf.zeros([channels])
    if inputs.shape.rank == 4 and layer.axis in (-1, 3) and mask is None and groups.real is None:
        form = _in_one_pass if tf.__internal__.get_enclosing_xla_context() else _group_by_group
        outputs, *moments = form(inputs, groups.number, gamma, beta, layer.epsilon)
    else:
        outputs, *moments = _in_two_passes(inputs, groups, layer.axis, mask, gamma, beta, layer.epsilon)
    for moving, of_groups in zip((layer.moving_mean, layer.moving_variance), moments, strict=True):
        batch = tf.stop_gradient(of_groups)
        if batch.shape.rank != 1:  # Small ops add up: a network has hundreds of these.
            batch = _mean_of_groups(tf.reshape(batch, [groups.number, channels]), groups)
        moving.assign(moving.value * layer.momentum + batch * (1.0 - layer.momentum))
    return tf.cast(outputs, layer.compute_dtype)


def _group_by_group(x: tf.Tensor, count: int, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float) -> Normalised:
    """Normalises images without XLA, one group at a time."""
    groups = tf.split(x, count) if count > 1 else [x]
    form = cpu_batch_norm.normalise if cpu_batch_norm.suits(groups[0]) else _fused
    each = [form(group, gamma, beta, epsilon) for group in groups]
    outputs, means, variances = zip(*each, strict=True)
    return each[0] if count == 1 else (tf.concat(outputs, 0), tf.stack(means), tf.stack(variances))


def _fused(x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float) -> Normalised:
    """Normalises one group by TensorFlow's own kernel."""
    unused, values = tf.zeros([0]), _values_per_channel(x, 1)
    outputs, mean, unbiased_variance, *_ = tf.raw_ops.FusedBatchNormV3(
        x=x, scale=gamma, offset=beta, mean=unused, variance=unused, epsilon=epsilon
    )
    return outputs, mean, unbiased_variance * ((values - 1) / values)


def _in_one_pass(images: tf.Tensor, count: int, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float) -> Normalised:
    """Normalises images under XLA: takes the mean and the mean square together, with a gradient of only two sums."""
    values, x = _values_per_channel(images, count), _grouped(images, count)
    # Measured from one of its own values, a channel that lies far from 0 keeps its variance in float32.
    origin = tf.stop_gradient(tf.cast(x[:, :1, :1, :1], tf.float32))
    shifted = tf.cast(x, tf.float32) - origin
    offset = tf.reduce_mean(shifted, WITHIN_GROUP, keepdims=True)
    variance = tf.maximum(tf.reduce_mean(tf.square(shifted), WITHIN_GROUP, keepdims=True) - tf.square(offset), 0.0)
    # The tape must see where these two come from: a gradient penalty differentiates the gradient below.
    mean, inverse_deviation = origin + offset, tf.math.rsqrt(variance + epsilon)

    @tf.custom_gradient
    def normalise(x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            upstream = tf.cast(upstream, tf.float32)
            standard = (tf.cast(x, tf.float32) - mean) * inverse_deviation
            d_beta, d_gamma = (tf.reduce_sum(t, WITHIN_GROUP, keepdims=True) for t in (upstream, upstream * standard))
            d_x = scale * (upstream - d_beta / values - standard * (d_gamma / values))
            return tf.cast(d_x, x.dtype), tf.reduce_sum(d_gamma, (0, 1, 2, 3)), tf.reduce_sum(d_beta, (0, 1, 2, 3))

        scale = gamma * inverse_deviation
        return tf.cast(tf.cast(x, tf.float32) * scale + (beta - mean * scale), x.dtype), gradient

    return tf.reshape(normalise(x, gamma, beta), sides_of(images)), mean, variance


def _in_two_passes(
    inputs: tf.Tensor, groups: Groups, axis: int, mask: Any, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float
) -> Normalised:
    """Normalises any rank and axis. Padding, and what a Keras `mask` hides, are left out of the statistics."""
    x = _grouped(tf.cast(inputs, tf.float32), groups.number)
    channel_axis = axis % inputs.shape.rank + 1
    within = [other for other in range(1, x.shape.rank) if other != channel_axis]
    counted = None if groups.real is None else with_rank_of(_counted(groups), x)
    if mask is not None:
        visible = _grouped(tf.cast(mask, tf.bool), groups.number)[..., None]
        counted = visible if counted is None else visible & counted

    def mean_of(values: tf.Tensor) -> tf.Tensor:
        if counted is None:
            return tf.reduce_mean(values, within, keepdims=True)
        positions = [1 if other == channel_axis else side for other, side in enumerate(sides_of(x))]
        total = tf.reduce_sum(tf.broadcast_to(tf.cast(counted, tf.float32), positions), within, keepdims=True)
        return tf.math.divide_no_nan(tf.reduce_sum(tf.where(counted, values, 0.0), within, keepdims=True), total)

    mean = mean_of(x)
    variance = mean_of(tf.math.squared_difference(x, tf.stop_gradient(mean)))
    along_channels = [-1] + [1] * (x.shape.rank - 1 - channel_axis)
    scale = tf.reshape(gamma, along_channels) * tf.math.rsqrt(variance + epsilon)
    outputs = (x - mean) * scale + tf.reshape(beta, along_channels)
    if groups.real is not None:  # By the statistics of one or two other examples, padding could overflow.
        outputs = tf.where(with_rank_of(_counted(groups), x), outputs, outputs[:, :1])
    return tf.reshape(outputs, sides_of(inputs)), mean, variance


def _by_own_call(
    layer: keras.Layer, groups: Groups, scope: Any, inputs: tf.Tensor, more: tuple, options: dict[str, Any]
) -> tf.Tensor:
    """Runs the own code of a subclass or of renorm on each group, from the same moving statistics."""
    if groups.real is not None and "mask" in options and layer.axis in (-1, inputs.shape.rank - 1):
        counted = tf.broadcast_to(
            with_rank_of(tf.reshape(_counted(groups), [-1]), inputs[..., 0]), sides_of(inputs)[:-1]
        )
        options = options | {"mask": counted if options["mask"] is None else counted & options["mask"]}

    def of_group(number: int, argument: Any) -> Any:
        by_row = groups.number > 1 and tf.is_tensor(argument) and argument.shape[:1] == [groups.rows]
        return _grouped(argument, groups.number)[number] if by_row else argument

    statistics = layer.non_trainable_weights
    before, after, outputs = [scope.get_current_value(variable) for variable in statistics], [], []
    for number in range(groups.number):
        for update in zip(statistics, before, strict=True):
            scope.add_update(update)
        arguments = [of_group(number, argument) for argument in (inputs, *more)]
        outputs.append(type(layer).call(layer, *arguments, **{k: of_group(number, v) for k, v in options.items()}))
        after.append([scope.get_current_value(variable) for variable in statistics])
    for variable, old, *new in zip(statistics, before, *after, strict=True):
        if new[0] is not old and old.dtype.is_floating:
            variable.assign(_mean_of_groups(tf.stack(new), groups))
    return tf.concat(outputs, 0)


def _counted(groups: Groups) -> tf.Tensor:
    """Returns bool [groups, examples]: the real rows, and all rows of a group that is only padding."""
    real = tf.reshape(groups.real, [groups.number, -1])
    return real | ~real[:, :1]


def _mean_of_groups(values: tf.Tensor, groups: Groups) -> tf.Tensor:
    """Returns the mean over the first axis, with each group weighted by its real examples."""
    if groups.real is None:
        return tf.reduce_mean(values, 0)
    sizes = tf.reduce_sum(tf.cast(tf.reshape(groups.real, [groups.number, -1]), values.dtype), 1)
    return tf.reduce_sum(values * with_rank_of(tf.math.divide_no_nan(sizes, tf.reduce_sum(sizes)), values), 0)


def _grouped(x: tf.Tensor, count: int) -> tf.Tensor:
    rows, *sides = sides_of(x)
    return tf.reshape(x, [count, rows // count, *sides])


def _values_per_channel(x: tf.Tensor, count: int) -> float | tf.Tensor:
    values = x.shape[:-1].num_elements()
    return (tf.cast(tf.reduce_prod(tf.shape(x)[:-1]), tf.float32) if values is None else float(values)) / count
