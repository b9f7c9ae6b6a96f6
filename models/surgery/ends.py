"""Finds out whether a model scales its own pixels, and whether it ends in an activation."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import keras
import numpy as np

from .graph import all_layers, has_kernel, image_channels, intercepting, is_kernel, operations_from_end

OUR_MODELS = __name__.rsplit(".", 2)[0]
PASS_VALUES_ON = ("Reshape", "Flatten", "Dropout", "Concatenate", "Identity", "Cast", "Squeeze")
TRIAL_ROWS, TRIAL_SPREAD, TRIAL_SIDE = 32, 1000, 128


class _Reached(BaseException):
    """Stops the model at its first kernel. It is no `Exception`, which Keras would catch and reword."""


class KernelInput(NamedTuple):
    """The range and the mean of what the first kernel gets, and the layers that come before it."""

    spread: float
    offset: float
    layers: list[str]

    @property
    def is_flat(self) -> bool:
        """Whether too little of the image is left to learn from."""
        return self.spread < 0.05 or self.offset > 20 * self.spread


def own_scaling(model: keras.Model, size: tuple[int, int]) -> str | None:
    """Returns the layers that scale the pixels, if a trial shows that the model needs them from 0 to 255."""
    shares = np.random.default_rng(0).random((1, *size, image_channels(model)), np.float32)
    small, whole = _first_kernel_input(model, shares), _first_kernel_input(model, 255 * shares)
    if small and whole and small.is_flat and not whole.is_flat:
        return ", ".join(small.layers) or "operations before its first layer"
    return None


def final_activation(model: keras.Model) -> str | None:
    """Describes the activation that the model ends in, or returns None for logits. A trial finds any form of it."""
    last = operations_from_end(model, stop_at=lambda operation: not _passes_values_on(operation))
    last = [operation for operation in last if not _passes_values_on(operation)]
    layers = [model, *all_layers(model)]
    # A subclassed model need not run its layers in the order in which it lists them.
    models = [layer for layer in layers if isinstance(layer, keras.Model)]
    for operation in last if all(isinstance(one, keras.Function | keras.Sequential) for one in models) else ():
        name = getattr(getattr(operation, "activation", None), "__name__", "linear")
        if name not in ("linear", "log_softmax"):
            return f"a {name}, in {operation.name}"
    # Only the user's own classes can compute what their layers do not show.
    is_plain = all(type(layer).__module__.startswith(("keras.", OUR_MODELS)) for layer in layers)
    if is_plain and all(map(has_kernel, last)):
        return None
    outputs = _extreme_outputs(model)
    if outputs is None or not (kind := _activation_of(outputs)):
        return None
    without_kernel = [operation.name for operation in last if not has_kernel(operation)]
    return f"{kind}, in {without_kernel[0]}" if without_kernel else f"{kind}, after {last[0].name}"


def _extreme_outputs(model: keras.Model) -> np.ndarray | None:
    """Returns rows of outputs while the last kernels give huge values of both signs. No state changes."""
    rng = np.random.default_rng(0)
    heads = list(filter(has_kernel, operations_from_end(model, stop_at=has_kernel)))

    def noise(shape: Any, spread: float, dtype: Any) -> Any:
        return keras.ops.cast(spread * rng.standard_normal(shape, np.float32), dtype)

    def on_noise(layer: keras.Layer, call: Callable, inputs: Any, *more: Any, **options: Any) -> Any:
        rows = TRIAL_ROWS if len(model.outputs[0].shape) == 2 else 1  # A detector has a row for each anchor.
        return call(noise((rows, *inputs.shape[1:]), TRIAL_SPREAD, inputs.dtype), *more, **options)

    with intercepting(heads, on_noise), suppress(Exception):  # Training gives a better error for a model that fails.
        kernels = [
            (kernel, noise(kernel.shape, np.prod(kernel.shape[:-1]) ** -0.5, kernel.dtype))  # It may start at zero.
            for head in heads
            for kernel in filter(is_kernel, head.weights)
        ]
        images = rng.random((1, *(side or TRIAL_SIDE for side in model.inputs[0].shape[1:])), np.float32)
        with keras.StatelessScope(kernels):
            outputs = np.asarray(model(images, training=False), np.float32)
        return outputs.reshape(-1, outputs.shape[-1])
    return None


def _activation_of(outputs: np.ndarray) -> str | None:
    """Names the activation behind extreme outputs, which pile up at its floor. Logits go far below zero instead."""
    scores = outputs[:, -1]  # A detector's first columns are boxes.
    commonest = np.unique(scores, return_counts=True)[1].max()
    if len(scores) < TRIAL_ROWS or not scores.min() > -2 or commonest < len(scores) / 8:
        return None
    if scores.max() > 1:
        return "a relu or the like"
    if scores.min() < 0:
        return "a tanh"
    sums_to_one = np.isclose(np.cumsum(outputs[:, ::-1], axis=1), 1, atol=0.02).all(axis=0).any()
    return "a softmax" if sums_to_one else "a sigmoid"


def _passes_values_on(operation: keras.Operation) -> bool:
    kind = type(operation).__name__
    return kind in PASS_VALUES_ON or (kind == "Activation" and operation.activation is keras.activations.linear)


def _first_kernel_input(model: keras.Model, images: np.ndarray) -> KernelInput | None:
    passed: list[str] = []
    reached: list[np.ndarray] = []

    def watch(layer: keras.Layer, call: Callable, inputs: Any, *more: Any, **options: Any) -> Any:
        if has_kernel(layer):
            reached.append(np.asarray(keras.tree.flatten(inputs)[0], np.float32))
            raise _Reached
        passed.append(f"{type(layer).__name__} layer {layer.name}")
        return call(inputs, *more, **options)

    leaves = [layer for layer in all_layers(model) if not all_layers(layer)]
    with intercepting(leaves, watch), suppress(_Reached, Exception):
        model(images, training=False)
    if not reached:
        return None
    by_channel = reached[0].reshape(-1, reached[0].shape[-1])
    return KernelInput(float(np.ptp(by_channel, axis=0).max()), float(np.abs(by_channel.mean(axis=0)).max()), passed)
