"""A class for each pixel, from a light decoder on a classifier's backbone."""

from dataclasses import dataclass
from typing import Literal

from ..base import Task


class Segmentation(Task):
    """A class for each pixel, from a light decoder on the backbone of any convolutional --model."""

    target_kind = "masks"  # type: ignore[assignment]
    default_model = "resnet18"
    augmentations = ("crop", "flip", "none")
    metrics = ("miou", "pixel_accuracy", "dice")

    @dataclass(frozen=True)
    class Options:
        """The keys of `--task_option` for segmentation."""

        tiles: Literal["auto", "on", "off"] = "auto"
