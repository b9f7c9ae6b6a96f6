"""Runs a checkpoint on batches of images, a part on each device in turn."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..engine.devices.buffers import copy_variables
from ..engine.network.network import Network
from ..errors import UsageError
from ..models.surgery.graph import first_output, has_kernel, intercepting, tensors_of
from ..models.surgery.tuning import head_layers
from ..tasks.presentation import Rows, rows_at
from .inputs.memory import refuse_impossible_part
from .trained_run import TrainedRun

EMBEDDING = "the head's input"  # Its key among the rows, which no task's `decode` would use.
WHOLE_IMAGE = tf.TensorSpec([1, None, None, 3], tf.uint8)
LARGE_RESULT = 2**20  # Values. So many, as in a scan's mask, are not copied out of their tensor.
Forward = Callable[[Any], tuple[Any, dict[str, tf.Tensor]]]  # From inputs to the outputs, and any embedding.
Decode = Callable[[Any, tf.Tensor], dict[str, tf.Tensor]]  # From the outputs and the images to the results.


class Predictor:
    """A checkpoint as a function: call it with images from `ready`, and get what `decode`, or the task's, gives."""

    def __init__(
        self, trained: TrainedRun, part_size: int, *, embeddings: bool = False, decode: Decode | None = None
    ) -> None:
        self.task, self._hardware, self._decode = trained.task, trained.hardware, decode or trained.task.decode
        self._whole = self.task.framing.whole_images
        self._part_size = 1 if self._whole else part_size
        self.batch_size = self._part_size * len(self._hardware.devices)
        model = trained.single_view_model()
        if not self._hardware.on_gpu:
            refuse_impossible_part(model, self.task, self._part_size, training=False)
        self._head = head_of(model) if embeddings else None
        network = Network(trained.with_views(model))
        self._programs = [(device, self._program(network, device)) for device in self._hardware.devices]

    def ready(self, pixels: tf.Tensor) -> tf.Tensor:
        """Returns one image in the form in which it joins a batch. Traced or eager."""
        return pixels if self._whole else self.task.preprocess(pixels[None])[0]

    def __call__(self, images: list[np.ndarray]) -> Rows:
        """Returns what the task decodes, with a row for each image that is `ready`. Their shapes must agree."""
        return joined(self.each(images))

    def each(self, images: list[np.ndarray]) -> list[Rows]:
        """Returns what the task decodes of each image that is `ready`, as one row. Any threads may call it."""
        launched = []
        for start, (device, program) in zip(range(0, len(images), self._part_size), itertools.cycle(self._programs)):
            part = images[start : start + self._part_size]
            # The last part is padded, as in evaluation: another shape could round differently.
            padded = part + part[-1:] * (self._part_size - len(part))
            batch = np.stack(padded) if len(padded) > 1 else part[0][None]  # A whole scan is too large to copy.
            with tf.device(device):
                launched.append(program(batch))
        parts = [{name: _as_array(rows) for name, rows in part.items()} for part in launched]
        return [rows_at(part, slice(at, at + 1)) for part in parts for at in range(self._part_size)][: len(images)]

    def _program(self, network: Network, device: str) -> Callable[[np.ndarray], dict[str, tf.Tensor]]:
        task, forward = self.task, self._forward(network, device)

        def program(images: tf.Tensor) -> dict[str, tf.Tensor]:
            embedding: dict[str, tf.Tensor] = {}

            def run(inputs: Any) -> Any:
                outputs, seen = forward(inputs)
                embedding.update(seen)
                return outputs

            found = task.answers(run, images) if self._whole else self._decode(run(task.model_inputs(images)), images)
            return {**found, **embedding}

        # A `tf.function` takes a fifth of a small model's time to find the trace for its arguments.
        traced = functools.cache(tf.function(program, autograph=False).get_concrete_function)
        if self._whole:
            return lambda batch: traced(WHOLE_IMAGE)(tf.constant(batch))
        return lambda batch: traced(tf.TensorSpec(batch.shape, batch.dtype))(tf.constant(batch))

    def _forward(self, network: Network, device: str) -> Forward:
        xla = self.task.config.xla == "on" and not self.task.framing.native_size
        if self._part_size == 1 and not (xla or self._hardware.on_gpu):
            with_constants = frozen(network.model)
            return with_embedding(lambda inputs: _as_float32(with_constants(inputs)), self._head)
        with tf.device(device):
            variables = copy_variables(network.model.get_weights())

        def forward(inputs: tf.Tensor) -> tf.Tensor:
            values = [tf.convert_to_tensor(variable) for variable in variables]
            return network(values, inputs).outputs

        return tf.function(with_embedding(forward, self._head), jit_compile=xla, autograph=False)


def joined(several: list[Rows]) -> Rows:
    """Returns these rows one after another. A single set is not copied."""
    if len(several) == 1:
        return several[0]
    return {name: np.concatenate([rows[name] for rows in several]) for name in several[0]}


def _as_array(rows: tf.Tensor) -> np.ndarray:
    is_shared = rows.shape.num_elements() > LARGE_RESULT and rows.dtype.is_integer and "CPU" in rows.backing_device
    return np.asarray(memoryview(rows)) if is_shared else rows.numpy()


def frozen(model: keras.Model) -> Callable[[tf.Tensor], Any]:
    """Returns a function to trace, which runs the model with its weights as constants. Call this one eagerly.

    Given one image and a kernel that is not a constant, oneDNN on a CPU without AVX-512 falls back to its reference
    convolution, which is over a hundred times slower. Constants also let the graph fold batch norm.
    """
    values = [[v.numpy() for v in group] for group in (model.trainable_variables, model.non_trainable_variables)]
    return lambda inputs: model.stateless_call(*tf.nest.map_structure(tf.constant, values), inputs, training=False)[0]


def _as_float32(outputs: Any) -> Any:
    return tf.nest.map_structure(lambda one: tf.cast(one, tf.float32) if one.dtype.is_floating else one, outputs)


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


def with_embedding(forward: Callable[[Any], Any], head: keras.Layer | None) -> Forward:
    """Returns `forward`, which now also gives any `head`'s input: a vector an image, averaged over places and views.

    It listens to the head's call. Cutting the graph there would fail for nested and subclassed models.
    """
    if head is None:
        return lambda inputs: (forward(inputs), {})
    seen = []

    def listen(layer: keras.Layer, call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        seen.append(tensors_of([arguments, keywords])[0])
        return call(*arguments, **keywords)

    def both(inputs: Any) -> tuple[Any, dict[str, tf.Tensor]]:
        with intercepting([head], listen):
            outputs = forward(inputs)
        images, features = tf.shape(tensors_of(inputs)[0])[0], tf.cast(seen[-1], tf.float32)
        return outputs, {EMBEDDING: tf.reduce_mean(tf.reshape(features, [images, -1, features.shape[-1]]), 1)}

    return both
