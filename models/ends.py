"""Finds out whether a model scales its own pixels, and whether it ends in an activation."""

from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import keras
import numpy as np

from .graph import all_layers, is_kernel, operations_from_end, own_weights

PASS_VALUES_ON = ("Reshape", "Flatten", "Dropout", "Concatenate", "Identity", "Cast", "Squeeze")
ACTIVATIONS = ("Softmax", "Sigmoid", "Tanh", "Relu", "ReLU", "Relu6", "HardSigmoid", "Softplus")


class _Reached(BaseException):
    """Not an `Exception`, which Keras would catch and reword."""


class Entry(NamedTuple):
    """What becomes of a batch before it meets its first kernel."""

    spread: float
    offset: float
    layers: list[str]

    @property
    def is_flat(self) -> bool:
        """Too little of the image is left to learn from."""
        return self.spread < 0.05 or self.offset > 20 * self.spread


def own_scaling(model: keras.Model, size: tuple[int, int]) -> str | None:
    """Names what scales the pixels, if the model needs them from 0 to 255. It tries the model, so any form is found."""
    shares = np.random.default_rng(0).random((1, *size, 3), np.float32)
    small, whole = _entry(model, shares), _entry(model, 255 * shares)
    if small and whole and small.is_flat and not whole.is_flat:
        return ", ".join(small.layers) or "operations before its first layer"
    return None


def final_activation(model: keras.Model) -> str | None:
    """Names the last layer, if its activation keeps the outputs from being logits."""
    for operation in operations_from_end(model, stop_at=lambda operation: not _passes_values_on(operation)):
        activation = getattr(getattr(operation, "activation", None), "__name__", "linear")
        if type(operation).__name__ in ACTIVATIONS:
            return f"a {type(operation).__name__.lower()}, in {operation.name}"
        if activation not in ("linear", "log_softmax"):
            return f"a {activation}, in {operation.name}"
    return None


def _passes_values_on(operation: keras.Operation) -> bool:
    kind = type(operation).__name__
    return kind in PASS_VALUES_ON or (kind == "Activation" and operation.activation is keras.activations.linear)


def _entry(model: keras.Model, images: np.ndarray) -> Entry | None:
    passed: list[str] = []
    reached: list[np.ndarray] = []

    def watch(layer: keras.Layer) -> None:
        call, has_kernel = layer.call, any(map(is_kernel, own_weights(layer)))

        def watched(inputs: Any, *more: Any, **options: Any) -> Any:
            if has_kernel:
                reached.append(np.asarray(keras.tree.flatten(inputs)[0], np.float32))
                raise _Reached
            passed.append(f"{type(layer).__name__} layer {layer.name}")
            return call(inputs, *more, **options)

        vars(layer)["call"] = watched
        watching.callback(vars(layer).pop, "call")

    with ExitStack() as watching, suppress(_Reached, Exception):  # A model that fails here fails better in training.
        for layer in all_layers(model):
            if not all_layers(layer):
                watch(layer)
        model(images, training=False)
    if not reached:
        return None
    by_channel = reached[0].reshape(-1, reached[0].shape[-1])
    return Entry(float(np.ptp(by_channel, axis=0).max()), float(np.abs(by_channel.mean(axis=0)).max()), passed)
