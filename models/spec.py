"""What is known about a network before it is built. Importing this file does not import TensorFlow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .errors import ModelError
from .families.architectures import Architecture, ViT

if TYPE_CHECKING:
    import keras

DETECTION_EXTRAS = 5  # Four box codes and the background logit.

InputShape = tuple[int | None, int | None, int]
Builder = Callable[[InputShape, int], "keras.Model"]


@dataclass(frozen=True)
class ModelSpec:
    """One entry of the table of models, as `describe` gives it and `Task.build_model` gets it.

    Attributes:
        build: From `(input_shape, num_outputs)` to a model of stock Keras layers, with its head.
        description: For `tapewright list`.
        image_size: The side that the network is usually trained at.
        normalize: The scaling of pixels that it usually gets.
        weights: Where `--init_from=imagenet` finds its weights: `hf://REPO` or `keras:APPLICATION`.
        architecture: The numbers that `--model_option` may change, if the network is one of a family.
        flattens: Whether its head flattens the last map, and so grows with the image.
    """

    build: Builder
    description: str
    image_size: int
    normalize: str
    weights: str | None = None
    architecture: Architecture | None = None
    flattens: bool = False

    def features(self, input_shape: InputShape, load: Callable[[keras.Model], object] | None = None) -> keras.Model:
        """Builds the network without its head. Its outputs are the feature maps by stride: `{8: ..., 16: ...}`.

        `load`, such as `Pretrained.load_into`, is called on the whole network before the head is cut off.
        """
        from .surgery.feature_maps import backbone_of, for_input

        if isinstance(self.architecture, ViT):
            raise ModelError(
                "A vision transformer has no feature maps at several strides. Choose a convolutional --model, such as "
                "convnext_tiny or resnet18."
            )
        usual = (self.image_size, self.image_size, input_shape[2])
        if self.flattens and (input_shape[0] or 0) * (input_shape[1] or 0) > self.image_size**2:
            model = self.build(usual, 1)  # At a detector's size, the head that is cut off would take gigabytes.
            return for_input(backbone_of(model, model, load), input_shape)
        model = self.build(input_shape, 1)
        return backbone_of(model, self.build(usual, 1) if None in input_shape else model, load)
