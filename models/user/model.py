"""Builds the user's own model and checks that the engine can train it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras

from ..errors import ModelError
from ..spec import InputShape
from ..surgery.graph import operations_from_end, takes_training, tensors_of
from .importer import explain_failure, load_symbol

_inspectors: list[Callable[[keras.Model], None]] = []


@contextmanager
def inspecting(inspect: Callable[[keras.Model], None]) -> Iterator[None]:
    """Within the block, `inspect` sees each model as the user's function returned it, and may raise."""
    _inspectors.append(inspect)
    try:
        yield
    finally:
        _inspectors.remove(inspect)


def build_user_model(reference: str, input_shape: InputShape, num_outputs: int) -> keras.Model:
    """Returns a functional model whose floats come out as float32. Several outputs keep their list or dict."""
    function = load_symbol(reference)
    if not callable(function):
        raise ModelError(f"{reference} is not a function. Name one that takes (input_shape, num_outputs).")
    try:
        model = function(input_shape, num_outputs)
    except Exception as error:
        raise ModelError(
            f"{reference}({input_shape}, {num_outputs}) failed. Fix this error: {explain_failure(error)}"
        ) from error
    if not isinstance(model, keras.Model):
        raise ModelError(
            f"{reference} returned {type(model).__module__}.{type(model).__name__}. "
            "It must return a keras.Model, made with `import keras`."
        )
    inputs, outputs = _connect(reference, model, input_shape)
    for inspect in _inspectors:
        inspect(model)
    tensors = tensors_of(outputs)
    if not tensors or not all(isinstance(tensor, keras.KerasTensor) for tensor in tensors):
        raise ModelError(
            f"The model from {reference} gives {outputs}. It must give a tensor, or a list or dict of them."
        )
    if len(tensors) == 1 and any(map(_is_softmax, operations_from_end(model, stop_at=lambda _: True))):
        raise ModelError(f"{reference} ends in a softmax, and the loss applies another. Remove it: return logits.")
    narrow = [tensor for tensor in tensors if "float" in tensor.dtype and tensor.dtype != "float32"]
    if isinstance(model, keras.Function) and not narrow and (len(tensors) > 1 or outputs is tensors[0]):
        return model
    widened = {
        id(tensor): keras.layers.Activation("linear", dtype="float32", name=f"float32_outputs{index or ''}")(tensor)
        for index, tensor in enumerate(narrow)
    }
    outputs = keras.tree.map_structure(lambda tensor: widened.get(id(tensor), tensor), outputs)
    return keras.Model(inputs, outputs if len(tensors) > 1 else tensors_of(outputs)[0], name=model.name)


def _connect(reference: str, model: keras.Model, input_shape: InputShape) -> tuple[Any, Any]:
    """Returns the model's symbolic inputs and outputs. Calling it also builds a subclassed model."""
    is_functional = isinstance(model, keras.Function)
    if is_functional and len(model.inputs) > 1:
        return model.input, model.output  # The task checks what they take.
    images = keras.Input(input_shape, name="images")
    try:
        outputs = model(images)
    except Exception as error:
        raise ModelError(_why_not(reference, model, input_shape, error)) from error
    if is_functional:
        return model.inputs[0], model.output
    if _gives_more_in_training(model, images, outputs):
        raise ModelError(
            f"The model from {reference} gives more outputs in training than otherwise. Return them all in both "
            "cases: those that a task does not use cost nothing in an export."
        )
    return images, outputs


def _gives_more_in_training(model: keras.Model, images: keras.KerasTensor, outputs: Any) -> bool:
    if isinstance(model, keras.Sequential) or not takes_training(model):
        return False
    return len(tensors_of(model.compute_output_spec(images, training=True))) > len(tensors_of(outputs))


def _why_not(reference: str, model: keras.Model, input_shape: InputShape, error: Exception) -> str:
    """Returns the message for a model that cannot take the images."""
    own = getattr(model, "input_shape", None)
    if isinstance(own, tuple) and len(own) == 4 and own[3] in {1, 3} - {input_shape[2]}:
        same_size = all(side in (None, given) for side, given in zip(own[1:3], input_shape, strict=False))
        size = "" if same_size else f" --image_size={own[1]}x{own[2]}"
        return f"The model from {reference} takes images of shape {own[1:]}. Pass --channels={own[3]}{size}."
    several = "" if own else " A subclassed model with several inputs must be called on keras.Inputs in a keras.Model."
    return (
        f"The model from {reference} cannot take images of shape {input_shape}. Build it for the input_shape it is "
        f"given, or change --image_size or --channels.{several} {explain_failure(error)}"
    )


def _is_softmax(operation: keras.Operation) -> bool:
    return type(operation).__name__ == "Softmax" or getattr(operation, "activation", None) is keras.activations.softmax
