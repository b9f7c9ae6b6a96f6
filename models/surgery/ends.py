"""Finds out whether a model scales its own pixels, and whether it ends in an activation."""

from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import keras
import numpy as np

from .graph import all_layers, has_kernel, image_channels, is_kernel, operations_from_end, own_weights

OUR_MODELS = __name__.rsplit(".", 2)[0]
PASS_VALUES_ON = ("Reshape", "Flatten", "Dropout", "Concatenate", "Identity", "Cast", "Squeeze")
TRIAL_ROWS, TRIAL_SPREAD, TRIAL_SIDE = 32, 1000, 128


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
    shares = np.random.default_rng(0).random((1, *size, image_channels(model)), np.float32)
    small, whole = _entry(model, shares), _entry(model, 255 * shares)
    if small and whole and small.is_flat and not whole.is_flat:
        return ", ".join(small.layers) or "operations before its first layer"
    return None


def final_activation(model: keras.Model) -> str | None:
    """Names what keeps the outputs from being logits. It tries the model, so any form is found."""
    last = operations_from_end(model, stop_at=lambda operation: not _passes_values_on(operation))
    last = [operation for operation in last if not _passes_values_on(operation)]
    # A subclassed model need not run its layers in the order in which it lists them.
    models = [layer for layer in (model, *all_layers(model)) if isinstance(layer, keras.Model)]
    for operation in last if all(isinstance(one, keras.Function | keras.Sequential) for one in models) else ():
        name = getattr(getattr(operation, "activation", None), "__name__", "linear")
        if name not in ("linear", "log_softmax"):
            return f"a {name}, in {operation.name}"
    # Only the user's own classes can compute what their layers do not show.
    is_plain = all(type(layer).__module__.startswith(("keras.", OUR_MODELS)) for layer in (model, *all_layers(model)))
    if is_plain and all(map(has_kernel, last)):
        return None
    outputs = _driven_outputs(model)
    if outputs is None or not (kind := _squashing(outputs)):
        return None
    without_kernel = [operation.name for operation in last if not has_kernel(operation)]
    return f"{kind}, in {without_kernel[0]}" if without_kernel else f"{kind}, after {last[0].name}"


def _driven_outputs(model: keras.Model) -> np.ndarray | None:
    """Rows of outputs while the last kernels give huge values of both signs. One image runs, and no state changes."""
    rng = np.random.default_rng(0)
    heads = list(filter(has_kernel, operations_from_end(model, stop_at=has_kernel)))

    def noise(shape: Any, spread: float, dtype: Any) -> Any:
        return keras.ops.cast(spread * rng.standard_normal(shape, np.float32), dtype)

    def drive(layer: keras.Layer) -> None:
        call = layer.call

        def driven(inputs: Any, *more: Any, **options: Any) -> Any:
            rows = TRIAL_ROWS if len(model.outputs[0].shape) == 2 else 1  # A detector has a row for each anchor.
            return call(noise((rows, *inputs.shape[1:]), TRIAL_SPREAD, inputs.dtype), *more, **options)

        vars(layer)["call"] = driven
        driving.callback(vars(layer).pop, "call")

    with ExitStack() as driving, suppress(Exception):  # A model that fails here fails better in training.
        for head in heads:
            drive(head)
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


def _squashing(outputs: np.ndarray) -> str | None:
    """Driven logits go far below zero and hardly repeat. An activation piles them up at its floor."""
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


def _entry(model: keras.Model, images: np.ndarray) -> Entry | None:
    passed: list[str] = []
    reached: list[np.ndarray] = []

    def watch(layer: keras.Layer) -> None:
        call, is_first = layer.call, any(map(is_kernel, own_weights(layer)))

        def watched(inputs: Any, *more: Any, **options: Any) -> Any:
            if is_first:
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
