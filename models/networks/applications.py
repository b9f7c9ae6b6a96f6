"""`keras:APPLICATION`: the networks that ship with Keras, under a new head."""

from __future__ import annotations

import difflib
from typing import TYPE_CHECKING

from ..errors import ModelError

if TYPE_CHECKING:
    import keras

    from ..spec import InputShape

PREFIX = "keras:"

# Name: (image size, normalisation). The families marked "none" scale their input themselves.
APPLICATIONS: dict[str, tuple[int, str]] = {
    **{f"ConvNeXt{size}": (224, "none") for size in ("Tiny", "Small", "Base", "Large", "XLarge")},
    **{f"DenseNet{depth}": (224, "imagenet") for depth in (121, 169, 201)},
    **{f"EfficientNetB{n}": (size, "none") for n, size in enumerate((224, 240, 260, 300, 380, 456, 528, 600))},
    **{f"EfficientNetV2B{n}": (size, "none") for n, size in enumerate((224, 240, 260, 300))},
    "EfficientNetV2S": (384, "none"),
    "EfficientNetV2M": (480, "none"),
    "EfficientNetV2L": (480, "none"),
    "InceptionResNetV2": (299, "symmetric"),
    "InceptionV3": (299, "symmetric"),
    "MobileNet": (224, "symmetric"),
    "MobileNetV2": (224, "symmetric"),
    "MobileNetV3Small": (224, "none"),
    "MobileNetV3Large": (224, "none"),
    "NASNetMobile": (224, "symmetric"),
    "NASNetLarge": (331, "symmetric"),
    **{f"ResNet{depth}": (224, "caffe") for depth in (50, 101, 152)},
    **{f"ResNet{depth}V2": (224, "symmetric") for depth in (50, 101, 152)},
    "VGG16": (224, "caffe"),
    "VGG19": (224, "caffe"),
    "Xception": (299, "symmetric"),
}


def is_application(name: str) -> bool:
    return name.lower().startswith(PREFIX)


def find(name: str) -> str:
    """Returns Keras's spelling of `keras:NAME`, ignoring case, underscores and hyphens."""
    spellings = {application.lower(): application for application in APPLICATIONS}
    wanted = name[len(PREFIX) :].lower().replace("_", "").replace("-", "")
    if wanted in spellings:
        return spellings[wanted]
    near = [PREFIX + spellings[match] for match in difflib.get_close_matches(wanted, spellings)]
    remedy = f"Did you mean {' or '.join(near)}?" if near else f"Choose one of {', '.join(APPLICATIONS)}."
    raise ModelError(f"Keras has no application named '{name[len(PREFIX) :]}'. {remedy}")


def backbone(application: str, input_shape: InputShape, weights: str | None = None) -> keras.Model:
    """Builds the application up to and including its global mean.

    A grey image is repeated three times: most applications would drop their own scaling for one channel.
    """
    import keras

    images = None
    if input_shape[2] == 1:
        images = keras.layers.Concatenate(name="as_rgb")([keras.Input(input_shape, name="images")] * 3)
    return getattr(keras.applications, application)(
        include_top=False, weights=weights, input_tensor=images, input_shape=(*input_shape[:2], 3), pooling="avg"
    )


def build(
    application: str, input_shape: InputShape, num_outputs: int, head_initializer: str = "glorot_uniform"
) -> keras.Model:
    from .blocks import classifier

    try:
        base = backbone(application, input_shape)
    except ValueError as error:
        raise ModelError(
            f"{application} cannot take {input_shape[0]}×{input_shape[1]} images: {error}. "
            f"Use a larger --image_size; its usual one is {APPLICATIONS[application][0]}."
        ) from error
    return classifier(base.inputs[0], base.outputs[0], num_outputs, base.name, kernel_initializer=head_initializer)
