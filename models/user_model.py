"""Builds the user's own model and checks that the engine can train it."""

from typing import Any

import keras

from .errors import ModelError
from .graph import final_operations
from .spec import DETECTION_EXTRAS, InputShape
from .user_code import explain_failure, load_symbol

__all__ = ["DETECTION_EXTRAS", "build_user_model"]


def build_user_model(reference: str, input_shape: InputShape, num_outputs: int) -> keras.Model:
    function = load_symbol(reference)
    if not callable(function):
        raise ModelError(f"{reference} is not a function. Name one that takes (input_shape, num_outputs).")
    try:
        model = function(input_shape, num_outputs)
    except Exception as error:
        raise ModelError(
            f"{reference}({input_shape}, {num_outputs}) failed. Mend this error: {explain_failure(error)}"
        ) from error
    if not isinstance(model, keras.Model):
        raise ModelError(
            f"{reference} returned {type(model).__module__}.{type(model).__name__}. "
            "It must return a keras.Model, made with `import keras`."
        )
    images, outputs = _connect(reference, model, input_shape)
    if not isinstance(outputs, keras.KerasTensor):
        raise ModelError(f"The model from {reference} gives a {type(outputs).__name__}. It must give one tensor.")
    if any(_is_softmax(operation) for operation in final_operations(model)):
        raise ModelError(f"{reference} ends in a softmax, and the loss applies another. Remove it: return logits.")
    if outputs.dtype != "float32":
        outputs = keras.layers.Activation("linear", dtype="float32", name="float32_outputs")(outputs)
    elif isinstance(model, keras.Function):
        return model
    return keras.Model(images, outputs, name=model.name)


def _connect(reference: str, model: keras.Model, input_shape: InputShape) -> tuple[keras.KerasTensor, Any]:
    """The model's symbolic input and output. Calling it also builds a subclassed model."""
    images = keras.Input(input_shape, name="images")
    try:
        outputs = model(images)
    except Exception as error:
        raise ModelError(
            f"The model from {reference} cannot take images of shape {input_shape}. Build it for the input_shape it is "
            f"given, or change --image_size. {explain_failure(error)}"
        ) from error
    if isinstance(model, keras.Function) and isinstance(outputs, keras.KerasTensor):
        return model.inputs[0], model.outputs[0]
    return images, outputs


def _is_softmax(operation: keras.Operation) -> bool:
    return type(operation).__name__ == "Softmax" or getattr(operation, "activation", None) is keras.activations.softmax
