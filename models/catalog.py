"""The table of models, and the one way from a `--model` name to a Keras model.

Importing this file does not import TensorFlow, so models can be listed and names checked at once.
"""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from . import user_code
from .errors import ModelError
from .networks import applications
from .spec import DETECTION_EXTRAS, Builder, InputShape, ModelSpec

if TYPE_CHECKING:
    import keras

__all__ = [
    "MODELS",
    "Builder",
    "InputShape",
    "ModelSpec",
    "build_model",
    "check_output_size",
    "describe",
    "is_user_code",
    "tuned",
]


def _builder(module: str, function: str) -> Builder:
    """Imports the network's file, and so TensorFlow, only when the network is built."""

    def build(input_shape: InputShape, num_outputs: int) -> keras.Model:
        return getattr(importlib.import_module(f".networks.{module}", __package__), function)(input_shape, num_outputs)

    return build


MODELS: dict[str, ModelSpec] = {
    "small_cnn": ModelSpec(_builder("small_cnn", "small_cnn"), "A few conv and batch-norm blocks", 32, "symmetric"),
    "resnet18": ModelSpec(
        _builder("resnet", "resnet18"), "ResNet-18, as in timm", 224, "imagenet", "hf://timm/resnet18.a1_in1k"
    ),
    "resnet50": ModelSpec(
        _builder("resnet", "resnet50"), "ResNet-50 v1.5, as in timm", 224, "imagenet", "hf://timm/resnet50.a1_in1k"
    ),
    "resnet50_v2": ModelSpec(
        _builder("resnet", "resnet50_v2"), "Pre-activation ResNet-50", 224, "symmetric", "keras:ResNet50V2"
    ),
    "resnet50_v2_slim": ModelSpec(
        _builder("slim", "resnet50_v2"), "Pre-activation ResNet-50, for TF-Slim's checkpoints", 224, "symmetric"
    ),
    "densenet161": ModelSpec(
        _builder("densenet", "densenet161"),
        "DenseNet-161, as in timm",
        224,
        "imagenet",
        "hf://timm/densenet161.tv_in1k",
    ),
    "vgg_bn": ModelSpec(_builder("vgg", "vgg_bn"), "VGG-A with batch norm", 224, "vgg"),
    "mobilenet_v1": ModelSpec(_builder("mobilenet", "mobilenet_v1"), "MobileNet v1, width 1", 227, "symmetric"),
    "mobilenet_v1_slim": ModelSpec(
        _builder("mobilenet", "mobilenet_v1_slim"), "MobileNet v1 with ReLU6, as in TF-Slim", 224, "symmetric"
    ),
    "calibration48": ModelSpec(
        _builder("calibration_net", "calibration48"), "Box corrector of a cascade face detector", 48, "per_image"
    ),
    "faceboxes": ModelSpec(_builder("faceboxes", "faceboxes"), "Single-shot detector for a CPU", 1024, "symmetric"),
}


def is_user_code(name: str) -> bool:
    """Whether building this model runs the user's own Python."""
    return ":" in name and not applications.is_application(name)


def describe(name: str) -> ModelSpec:
    """Looks up a built-in name, `keras:APPLICATION` or a reference to user code, which is not run."""
    if name in MODELS:
        return MODELS[name]
    if applications.is_application(name):
        application = applications.find(name)
        image_size, normalize = applications.APPLICATIONS[application]
        build = partial(applications.build, application)
        return ModelSpec(build, f"Keras's {application}", image_size, normalize, applications.PREFIX + application)
    if is_user_code(name):
        user_code.split_reference(name)
        return ModelSpec(partial(_build_user_model, name), f"The function {name}", 224, "unit")
    known = {model: model for model in MODELS} | {a.lower(): f"keras:{a}" for a in applications.APPLICATIONS}
    near = [known[match] for match in difflib.get_close_matches(name.lower(), known)]
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    raise ModelError(
        f"There is no model named '{name}'.{hint} Choose one of {', '.join(MODELS)}, "
        "or give keras:APPLICATION, FILE.py:FUNCTION or module:FUNCTION."
    )


def build_model(
    name: str, input_shape: InputShape, num_outputs: int, *, portable: bool = False, for_gpu: bool = False
) -> keras.Model:
    """Builds a model from normalised images to raw float32 outputs, under the global dtype policy.

    A `portable` model holds none of our faster layers, so it loads without Tapewright and converts to other formats.
    `for_gpu` picks the layers that suit XLA on a GPU. Neither changes the function or the weights.
    """
    spec, (height, width, channels) = describe(name), input_shape
    model = tuned(lambda: spec.build((height, width, channels), num_outputs), portable=portable, for_gpu=for_gpu)
    check_output_size(name, model, num_outputs)
    return model


def tuned(build: Callable[[], keras.Model], *, portable: bool = False, for_gpu: bool = False) -> keras.Model:
    """Calls `build`, and swaps in the faster layers as `build_model` does."""
    from keras.src.utils.naming import reset_uids

    from .layers.fast import speed_up

    reset_uids()  # Automatic layer names must not depend on what the process built before.
    model = build()
    if not portable:
        speed_up(model, for_gpu=for_gpu)
    return model


def check_output_size(name: str, model: keras.Model, num_outputs: int) -> None:
    """The user's function must have sized its last layer by `num_outputs`, as a classifier or as a detector."""
    from .graph import first_output

    if is_user_code(name):
        shape = tuple(first_output(model).shape)
        is_detector = len(shape) == 3 and shape[-1] == num_outputs + DETECTION_EXTRAS
        if shape[-1] != num_outputs and not is_detector:
            raise ModelError(
                f"The model from {name} gives outputs of shape {shape}, but the task needs {num_outputs} values. "
                "Size its last layer by the num_outputs argument."
                + " Of several outputs, the first is the one that is scored."
                * (len(model.outputs) > 1)
            )


def _build_user_model(reference: str, input_shape: InputShape, num_outputs: int) -> keras.Model:
    from .user_model import build_user_model

    with user_code.running(reference):
        return build_user_model(reference, input_shape, num_outputs)
