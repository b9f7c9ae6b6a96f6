"""What layers add to the loss, by `add_loss` or an activity regularizer, weighted as on a whole batch.

A layer sees only one part. Its term is usually a mean over the examples, or does not depend on them, and the whole
batch's term is then the mean over the parts. But a sum over the examples has to be summed over the parts.
"""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ..devices.tracing import trace
from ..feed.feed import rows_in
from .network import Network

SCALE_WITH_FIRST_INPUT = ("Abs", "Cast", "ExpandDims", "Identity", "Mean", "Neg", "Reshape", "Squeeze", "StridedSlice")


@tf.autograph.experimental.do_not_convert
def whole_batch_loss(
    terms: Sequence[tf.Tensor], sums: Sequence[bool], rows: tf.Tensor | int, batch_size: tf.Tensor | int
) -> tf.Tensor:
    """Returns what the `terms` of so many `rows` would come to on a whole batch of such examples."""
    parts = tf.cast(batch_size, tf.float32) / tf.cast(rows, tf.float32)
    return sum((term * parts if is_sum else term for term, is_sum in zip(terms, sums, strict=True)), tf.zeros(()))


def on_real_rows(
    network: Network, values: list[tf.Tensor], inputs: Any, sums: Sequence[bool], batch_size: tf.Tensor
) -> tf.Tensor:
    """Returns the whole batch's loss in evaluation, from the real rows of a `Padded` part with this `batch_size`.

    Shapes must stay fixed, so the other rows become copies of the first, whose own share is then taken away.
    """
    rows, real, batch_size = rows_in(batch_size), batch_size > 0, tf.abs(batch_size)

    def loss_on(places: tf.Tensor) -> tf.Tensor:
        chosen = tf.nest.map_structure(lambda t: tf.gather(t, places) if t.shape.rank else t, inputs)
        terms = network(values, chosen).added
        return whole_batch_loss(terms, sums, rows_in(places), batch_size)

    of_all, of_first = loss_on(tf.where(real, tf.range(rows), 0)), loss_on(tf.zeros([1], tf.int64))
    count = tf.reduce_sum(tf.cast(real, tf.float32))
    copies = tf.cast(rows, tf.float32) - count
    return of_all + tf.where(copies > 0, (of_all - of_first) * copies / tf.maximum(count, 1.0), 0.0)


@tf.autograph.experimental.do_not_convert
def find_sums(network: Network, inputs: Any, training: bool, count: int) -> list[bool]:
    """Returns, for each of the `count` terms, whether its ops show it to be a sum over the examples."""

    def terms(values: list[tf.Tensor], inputs: Any) -> list[tf.Tensor]:
        return network(values, inputs, training).added

    any_size = tf.nest.map_structure(lambda t: tf.TensorSpec([None, *t.shape[1:]][: t.shape.rank], t.dtype), inputs)
    try:
        with tf.init_scope():
            graph = trace(terms, (network.specs, any_size), xla=False)[1].graph
    except Exception:  # The model needs to know the size of its batch.
        return [False] * count
    powers: dict[str, float] = {}
    for op in graph.get_operations():
        for output in op.outputs:
            powers[output.name] = _power(op, output, powers)
    return [powers[term.name] == 1 for term in graph.outputs] if len(graph.outputs) == count else [False] * count


def _power(op: tf.Operation, output: tf.Tensor, powers: dict[str, float]) -> float:
    """Returns the power of the batch size that a tensor grows with: 0 for a mean, 1 for a sum, and NaN for none."""
    given = [powers[tensor.name] for tensor in op.inputs]
    if op.type in ("Shape", "Size"):
        return 0 if op.inputs[0].shape.is_fully_defined() else 1
    if op.type in ("Sum", "L2Loss"):
        over_batch = output.shape.is_fully_defined() and not op.inputs[0].shape.is_fully_defined()
        return given[0] * (2 if op.type == "L2Loss" else 1) + over_batch
    if op.type in SCALE_WITH_FIRST_INPUT:
        return given[0]
    if op.type == "Mul":
        return given[0] + given[1]
    if op.type in ("RealDiv", "DivNoNan"):
        return given[0] - given[1]
    if op.type in ("AddN", "AddV2", "Sub"):
        added = {powers[tensor.name] for tensor in op.inputs if not _is_zero(tensor)} or {0}
        return math.nan if len(added) > 1 else added.pop()
    # To an op that gives floats, integers are only shapes and indices.
    values = [tensor for tensor in op.inputs if tensor.dtype.is_floating or not output.dtype.is_floating]
    return math.nan if any(powers[tensor.name] for tensor in values) else 0


def _is_zero(tensor: tf.Tensor) -> bool:
    return tensor.op.type == "Const" and not tf.get_static_value(tensor).any()
