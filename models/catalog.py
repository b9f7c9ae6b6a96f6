"""The table of models, and the one way from a `--model` name to a Keras model.

Importing this file does not import TensorFlow, so models can be listed and names checked at once.
"""

from __future__ import annotations

import difflib
import importlib
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from .errors import ModelError
from .families import hub
from .families.architectures import FAMILIES, Architecture, ConvNeXt, EfficientNet, MobileNetV3, ViT
from .families.hub_configs import read_config
from .families.hub_networks import TIMM_NETWORKS
from .networks import applications
from .spec import DETECTION_EXTRAS, Builder, InputShape, ModelSpec
from .user import importer

if TYPE_CHECKING:
    import keras


def _builder(function: str, *first: Any, **options: Any) -> Builder:
    """Returns a builder for `FILE.FUNCTION` of `networks/`. It imports that file, and so TensorFlow, when called."""
    file, name = function.rsplit(".", 1)

    def build(input_shape: InputShape, num_outputs: int) -> keras.Model:
        network = getattr(importlib.import_module(f".networks.{file}", __package__), name)
        return network(*first, input_shape, num_outputs, **options)

    return build


def _family_builder(architecture: Architecture, name: str, stochastic_depth: float = 0) -> Builder:
    if not architecture.HAS_BRANCHES:
        return _builder("densenet.densenet161")
    family, is_mobile = architecture.FAMILY, isinstance(architecture, MobileNetV3 | EfficientNet)
    function = f"mobile.inverted_residuals.{family}" if is_mobile else f"{family}.build"
    return _builder(function, architecture, name, stochastic_depth=stochastic_depth)


def _member(
    name: str, architecture: Architecture, description: str, normalize: str, repository: str, image_size: int = 224
) -> ModelSpec:
    """Returns the spec of one network of a family."""
    build = _family_builder(architecture, name)
    return ModelSpec(build, description, image_size, normalize, hub.PREFIX + repository, architecture)


def _single(function: str, *facts: Any, **more: Any) -> ModelSpec:
    """Returns the spec of a network that has no options."""
    return ModelSpec(_builder(function), *facts, **more)


_DINOV2 = ViT(patch=14, pool="token_and_mean", layer_scale=1.0)
# fmt: off
_MEMBERS: list[tuple[str, Architecture, str, str, str]] = [
    ("resnet18", TIMM_NETWORKS["resnet18"], "ResNet-18, as in timm", "imagenet", "timm/resnet18.a1_in1k"),
    ("resnet50", TIMM_NETWORKS["resnet50"], "ResNet-50 v1.5, as in timm", "imagenet", "timm/resnet50.a1_in1k"),
    ("mobilenet_v3_small", MobileNetV3(large=False), "MobileNetV3-Small, as in timm", "imagenet",
        "timm/mobilenetv3_small_100.lamb_in1k"),
    ("mobilenet_v3_large", MobileNetV3(), "MobileNetV3-Large, as in timm", "imagenet",
        "timm/mobilenetv3_large_100.ra_in1k"),
    ("efficientnet_b0", EfficientNet(), "EfficientNet-B0, as in timm", "imagenet", "timm/efficientnet_b0.ra_in1k"),
    ("convnext_atto", TIMM_NETWORKS["convnext_atto"], "ConvNeXt-Atto", "imagenet", "timm/convnext_atto.d2_in1k"),
    ("convnext_tiny", ConvNeXt(), "ConvNeXt-Tiny", "imagenet", "timm/convnext_tiny.in12k_ft_in1k"),
    ("convnext_small", TIMM_NETWORKS["convnext_small"], "ConvNeXt-Small", "imagenet",
        "timm/convnext_small.in12k_ft_in1k"),
    ("vit_tiny", ViT(192, heads=3), "ViT-Tiny/16", "symmetric", "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"),
    ("vit_small", ViT(384, heads=6), "ViT-Small/16", "symmetric", "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"),
    ("vit_base", ViT(epsilon=1e-12), "ViT-Base/16", "symmetric", "google/vit-base-patch16-224"),
    ("dinov2_small", replace(_DINOV2, width=384, heads=6), "DINOv2's ViT-Small/14", "imagenet",
        "facebook/dinov2-small"),
    ("dinov2_base", _DINOV2, "DINOv2's ViT-Base/14", "imagenet", "facebook/dinov2-base"),
]
# fmt: on
MODELS: dict[str, ModelSpec] = {
    "small_cnn": _single("small_cnn.small_cnn", "A few conv and batch-norm blocks", 32, "symmetric"),
    "airbench": _single("airbench.airbench", "Learns small images in few FLOPs", 32, "0.47,0.47,0.47/0.25,0.25,0.25"),
    **{member[0]: _member(*member) for member in _MEMBERS},
    "resnet50_v2": _single("resnet.resnet50_v2", "Pre-activation ResNet-50", 224, "symmetric", "keras:ResNet50V2"),
    "resnet50_v2_slim": _single(
        "slim.resnet50_v2", "Pre-activation ResNet-50, for TF-Slim's checkpoints", 224, "symmetric"
    ),
    "densenet161": _single(
        "densenet.densenet161", "DenseNet-161, as in timm", 224, "imagenet", "hf://timm/densenet161.tv_in1k"
    ),
    "vgg_bn": _single("vgg.vgg_bn", "VGG-A with batch norm", 224, "vgg", flattens=True),
    "mobilenet_v1": _single("mobile.mobilenet_v1.mobilenet_v1", "MobileNet v1, width 1", 227, "symmetric"),
    "mobilenet_v1_slim": _single(
        "mobile.mobilenet_v1.mobilenet_v1_slim", "MobileNet v1 with ReLU6, as in TF-Slim", 224, "symmetric"
    ),
    "calibration48": _single(
        "calibration_net.calibration48", "Box corrector of a cascade face detector", 48, "per_image", flattens=True
    ),
    "faceboxes": _single("faceboxes.faceboxes", "Single-shot detector for a CPU", 1024, "symmetric"),
}


def is_user_code(name: str) -> bool:
    """Returns whether building this model runs the user's own Python."""
    return ":" in name and not applications.is_application(name) and not name.startswith(hub.PREFIX)


def complete_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options, for `hf://REPO` with all that its config says, so that a run needs it only once."""
    if not name.startswith(hub.PREFIX) or "family" in options:
        return dict(options)
    config = read_config(name)
    architecture = config.architecture()
    facts = {"image_size": config.usual_side(), "normalize": config.usual_normalization()}
    return {"family": architecture.FAMILY, **facts, **architecture.options(), **options}


def describe(name: str, options: Mapping[str, Any] | None = None, stochastic_depth: float = 0) -> ModelSpec:
    """Returns the spec of a built-in name, `hf://REPO`, `keras:APPLICATION` or the user's code, which is not run.

    `options` change the architecture of a network that is one of a family. Other networks ignore `stochastic_depth`.
    """
    options = complete_options(name, options or {})
    if name.startswith(hub.PREFIX):
        family, side, normalize = options.pop("family"), options.pop("image_size", 224), options.pop("normalize", "")
        if str(family) not in FAMILIES or type(side) is not int or not isinstance(normalize, str):
            raise ModelError(
                f"The options of {name} need a family ({', '.join(FAMILIES)}), a whole image_size, and normalize as "
                "text. Leave those three out of --model_option."
            )
        repository, name = name.removeprefix(hub.PREFIX), family
        spec = _member(
            name, FAMILIES[family], f"The network of {repository}", normalize or "imagenet", repository, side
        )
    else:
        spec = _look_up(name)
    if spec.architecture is None and options:
        having = ", ".join(model for model, other in MODELS.items() if other.architecture)
        raise ModelError(f"{name} has no options. Leave out --model_option, which is for {having} and hf://REPO.")
    if spec.architecture is None or not (options or stochastic_depth):
        return spec
    architecture = spec.architecture.with_options(options)
    return replace(spec, build=_family_builder(architecture, name, stochastic_depth), architecture=architecture)


def _look_up(name: str) -> ModelSpec:
    if name in MODELS:
        return MODELS[name]
    if applications.is_application(name):
        application = applications.find(name)
        image_size, normalize = applications.APPLICATIONS[application]
        build = partial(applications.build, application)
        return ModelSpec(build, f"Keras's {application}", image_size, normalize, applications.PREFIX + application)
    if is_user_code(name):
        importer.split_reference(name)
        return ModelSpec(partial(_build_user_model, name), f"The function {name}", 224, "unit")
    known = {model: model for model in MODELS} | {a.lower(): f"keras:{a}" for a in applications.APPLICATIONS}
    near = [known[match] for match in difflib.get_close_matches(name.lower(), known)]
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not name.endswith(".py"):
        near = [hub.PREFIX + name]
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    raise ModelError(
        f"There is no model named '{name}'.{hint} Choose one of {', '.join(MODELS)}, "
        "or give hf://REPO, keras:APPLICATION, FILE.py:FUNCTION or module:FUNCTION."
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
    from .layers.fast import speed_up
    from .surgery.graph import reset_layer_names

    reset_layer_names()  # Automatic layer names must not depend on what the process built before.
    model = build()
    if not portable:
        speed_up(model, for_gpu=for_gpu)
    return model


def check_output_size(name: str, model: keras.Model, num_outputs: int) -> None:
    """Refuses a user's model whose last layer is not sized by `num_outputs`, as a classifier or as a detector."""
    from .surgery.graph import first_output

    if not is_user_code(name):
        return
    shape = tuple(first_output(model).shape)
    is_detector = len(shape) == 3 and shape[-1] == num_outputs + DETECTION_EXTRAS
    if shape[-1] != num_outputs and not is_detector:
        which = " Of several outputs, the first is the one that is scored." if len(model.outputs) > 1 else ""
        raise ModelError(
            f"The model from {name} gives outputs of shape {shape}, but the task needs {num_outputs} values. "
            f"Size its last layer by the num_outputs argument.{which}"
        )


def _build_user_model(reference: str, input_shape: InputShape, num_outputs: int) -> keras.Model:
    from .user.model import build_user_model

    with importer.running(reference):
        return build_user_model(reference, input_shape, num_outputs)
