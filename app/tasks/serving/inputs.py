"""A model's several inputs when there are only images, as in `predict` and in an export."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ...errors import UsageError
from .preprocessing import is_symbolic

REMEDY = "Give the task a method `model_inputs(self, images)` that makes them from the images alone."


def inputs_from_prepare(prepare: Callable[..., tuple[Any, Any]], images: tf.Tensor) -> Any:
    """Traced: what a task's `prepare` gives the model, if that depends on nothing but the images.

    Most `prepare`s also turn the labels into targets, so it gets labels, which must not reach the inputs.
    """
    with tf.name_scope("unknown"):
        labels = (
            tf.zeros([1], tf.int32) if is_symbolic(images) else tf.identity(tf.zeros(tf.shape(images)[:1], tf.int32))
        )
    try:
        inputs, _ = prepare({"image": images, "label": labels}, tf.zeros([2], tf.int64), False)
    except KeyError as error:
        raise UsageError(
            f"The task's `prepare` makes the model's inputs, and it needs {error}, which a new image lacks. {REMEDY}"
        ) from error
    if tf.is_symbolic_tensor(labels) and _depends_on(inputs, labels):
        raise UsageError(
            f"The task's `prepare` makes the model's inputs from labels, which a new image lacks. {REMEDY}"
        )
    return inputs


def _depends_on(tensors: Any, source: tf.Tensor) -> bool:
    """On its values: its shape is known."""
    seen, waiting = set(), [tensor.op for tensor in tf.nest.flatten(tensors) if tf.is_symbolic_tensor(tensor)]
    while waiting:
        if (op := waiting.pop()) not in seen and op.type not in ("Shape", "Size", "ZerosLike", "OnesLike"):
            seen.add(op)
            waiting += [tensor.op for tensor in op.inputs]
    return source.op in seen
