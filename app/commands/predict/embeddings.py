"""--embeddings: what a model's head is given."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from ...errors import UsageError
from ...models.surgery.graph import first_output, has_kernel, intercepting, tensors_of
from ...models.surgery.tuning import head_layers


def head_of(model: keras.Model) -> keras.Layer:
    """Returns the last layer with a kernel on the way to the first output."""
    if len(getattr(model, "outputs", ())) > 1:
        model = keras.Model(model.inputs, first_output(model))
    heads = [layer for layer in head_layers(model) if has_kernel(layer)]
    if len(heads) != 1:
        raise UsageError(
            f"--embeddings gives the input of the model's head, and this model has {len(heads)} heads. Leave it out."
        )
    return heads[0]


def with_embedding(forward: Callable[[Any], Any], head: keras.Layer, inputs: Any) -> tuple[Any, tf.Tensor]:
    """Returns the outputs of `forward`, and a float32 vector an image, averaged over positions and views. Traced.

    It listens to the head's call. Cutting the graph there would fail for nested and subclassed models.
    """
    seen = []

    def listen(layer: keras.Layer, call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        seen.append(tensors_of([arguments, keywords])[0])
        return call(*arguments, **keywords)

    with intercepting([head], listen):
        outputs = forward(inputs)
    images, features = tf.shape(tensors_of(inputs)[0])[0], tf.cast(seen[-1], tf.float32)
    return outputs, tf.reduce_mean(tf.reshape(features, [images, -1, features.shape[-1]]), 1)
