"""What every format is written from, and what it is loaded as."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from ...assembly.predictor import frozen
from ...data.transforms.resampling import Size
from ...tasks import Task
from ...tasks.presentation import Rows

NETWORK_SCOPE = "trained_network"

Runner = Callable[[np.ndarray], Rows]  # A loaded export: from a batch of images to its outputs by name.


@dataclass(frozen=True)
class Servable:
    """What an export is made from: the model, with the task's preprocessing and decoding."""

    task: Task
    model: keras.Model  # Portable, in float32.
    quantize: str | None = None
    calibration_pictures: Sequence[np.ndarray] = ()
    input_size: Size | None = None

    @property
    def images(self) -> tf.TensorSpec:
        return tf.TensorSpec([1, *self.input_size, 3] if self.input_size else [None, None, None, 3], tf.uint8, "images")

    def function(self) -> tf.types.experimental.PolymorphicFunction:
        forward = frozen(self.model)

        def network(inputs: tf.Tensor) -> tf.Tensor:
            with tf.name_scope(NETWORK_SCOPE):
                return forward(inputs)

        def serve(images: tf.Tensor) -> dict[str, tf.Tensor]:
            return self.task.answers(network, images)

        return tf.function(serve, [self.images], autograph=False)


@contextmanager
def switched(switch: ContextVar[bool], on: object) -> Iterator[None]:
    """Sets one of the switches that tell a task what kind of export is being traced."""
    token = switch.set(bool(on))
    try:
        yield
    finally:
        switch.reset(token)


def as_arrays(outputs: dict[str, tf.Tensor]) -> Rows:
    return {name: value.numpy() for name, value in outputs.items()}
