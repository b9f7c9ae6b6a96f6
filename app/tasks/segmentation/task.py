"""A class for each pixel, from a light decoder on a classifier's backbone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

import keras
import numpy as np
import tensorflow as tf

from ...config import Config
from ...data import synthetic
from ...data.source import Source
from ...data.targets.masks import IGNORED, Masks
from ...data.transforms import Example, Transform
from ...data.transforms.dense import Zoomed, largest_size
from ...data.transforms.geometry import Size, placed
from ...engine import Terms
from ...errors import UsageError
from ...models.networks.decoder import segmenter
from ...models.spec import ModelSpec
from ..presentation import Rows
from .charts import MaskCharts
from .loss import class_weights, mask_loss, prior_logits
from .scale import scale_options, shaped_like
from .scores import Tally, confusion_of, mask_scores
from .serving import MaskServing, masks_of
from .sides import mirrored_pair

WIDEST, LARGEST_ZOOM = 1024, 4


class Segmentation(MaskCharts, MaskServing):
    """A class for each pixel, from a light decoder on the backbone of any convolutional --model.

    The model gives logits [batch, height / stride, width / stride, classes]. Evaluation takes one image at a time, and
    scores the mask that `predict` would write.
    """

    target_kind = "masks"
    default_model = "resnet18"
    augmentations = ("crop", "flip", "none")
    metrics = ("miou", "pixel_accuracy", "dice")
    unused_settings = ("ignore_regions", "coco_limit", "min_crop_area", "eval_crop")

    @dataclass(frozen=True)
    class Options:
        """The keys of `--task_option` for segmentation. A new run takes `tiles` and `stride` from its data."""

        tiles: bool = False  # The model sees pieces of --image_size at the image's own scale, in place of the whole.
        stride: Literal[1, 2, 4, 8] = 4  # The pixels from one of the model's logits to the next.
        width: int = 128  # The decoder's channels. Levels finer than a stride of 8 have fewer.
        zoom: float = 1.3  # Training makes an image up to this many times larger or smaller.
        balance: float = 0.25  # A class weighs its share of the pixels to the power of minus this.
        dice: float = 1.0  # The weight of the Dice loss beside the cross-entropy.

        def __post_init__(self) -> None:
            if not (1 <= self.zoom <= LARGEST_ZOOM and 1 <= self.width <= WIDEST):
                raise UsageError(f"zoom must be from 1 to {LARGEST_ZOOM}, and width from 1 to {WIDEST:,}.")
            if not (0 <= self.balance <= 1 and 0 <= self.dice < np.inf):
                raise UsageError("balance must be from 0 to 1, and dice 0 or more.")

    def __init__(self, config: Config, classes: Sequence[str] = (), class_names: Sequence[str] = ()) -> None:
        super().__init__(config, classes, class_names)
        if config.shrink_to:
            raise UsageError(f"--task={config.task} gives each mask at its image's own size. Pass --shrink_to=0.")
        self._weights, self._tally = np.ones(len(classes), np.float32), Tally()

    def synthetic(self, size: Size, split: str) -> Source:
        return synthetic.masked_shapes(size, split)

    def choose_classes(self, source: Source) -> tuple[str, ...]:
        if len(classes := super().choose_classes(source)) > 1:
            return classes
        raise UsageError(
            f"The masks, from that of {source.where(0)} on, leave {len(classes)} class(es) to learn. Segmentation "
            "needs two, such as the background and an object. Check any --ignore_label and --classes."
        )

    def fit_size(self, size: Size, source: Source) -> Size:
        is_given = self.config.ever_asked.get("image_size") or source.sizes is None
        return size if is_given else shaped_like(np.asarray(source.sizes), size)

    def _options_for(self, train: Source, val: Source | None) -> dict[str, Any]:
        return scale_options(train, self.config.size, self.config.task_option)

    def _mirrored_classes(self, train: Source) -> tuple[int, int] | None:
        return None if self.tiled else mirrored_pair(cast(Masks, train.target), len(train))  # A tile has no side.

    def build_model(self, spec: ModelSpec) -> keras.Model:
        backbone = spec.features(self.model_input_shape)
        return segmenter(backbone, self.num_outputs, self.options.width, self.options.stride)

    def check_outputs(self, model: keras.Model) -> None:
        """Checks nothing, since the task made the outputs itself."""

    def _initialise(self, model: keras.Model, train: Source) -> None:
        """Starts at the classes' shares. A model that must first learn those may never come to find a rare class."""
        head = model.layers[-1]
        if getattr(head, "bias", None) is not None and head.bias.shape == (self.num_outputs,):
            head.bias.assign(prior_logits(train.target.counts(), self.options.balance))

    def observe(self, train: Source) -> None:
        super().observe(train)
        self._weights = class_weights(train.target.counts(), self.options.balance)

    def transform(self, source: Source, training: bool) -> Transform:
        if not training:
            return Transform()
        size, augment, zoom = self.config.size, self.config.augment, self.options.zoom
        largest = None if self.tiled else largest_size(np.asarray(source.sizes))
        if augment == "crop":
            return Zoomed(size, largest, (1 / zoom, zoom))
        return Zoomed(size, largest, (1, 1), flip=augment == "flip", jitter=0)

    def prepare(self, batch: Example, seed: tf.Tensor, training: bool) -> tuple[tf.Tensor, Example]:
        """In evaluation the loss is that of the stretched image, or of its central tile. The scores are of it all."""
        if training:
            return super().prepare(batch, seed, training)
        image, truth, size = batch["image"][0], tf.cast(batch["masks"][0], tf.int32), self.config.size
        if self.tiled:
            corner = tf.minimum(size - tf.shape(truth), 0) // 2
            padded = tf.pad(truth, [[0, size[0]], [0, size[1]]], constant_values=IGNORED)
            seen, mask = placed(image, corner, size)[None], tf.slice(padded, -corner, size)
        else:
            seen, mask = self.preprocess(image[None]), _stretched(truth, size)
        return self.model_inputs(seen), {"masks": tf.reshape(mask, [1, *size]), "whole": image, "truth": truth}

    def score(self, outputs: tf.Tensor, targets: Example) -> Terms:
        return mask_loss(outputs, targets["masks"], self._weights, self.options.dice)

    def records(self, outputs: tf.Tensor, targets: Example) -> Example:
        truth = targets["truth"]
        if self.tiled:
            found = tf.cast(self.find_mask(self._evaluated, targets["whole"])[0], tf.int32)
        else:
            found = masks_of(outputs, tf.shape(truth)[0], tf.shape(truth)[1])[0]
        confusion = confusion_of(truth, found, self.num_outputs)
        return {"confusion": confusion[None], "found": _stretched(found, self.config.size)[None]}

    def condense(self, records: Rows, first: int) -> Rows:
        if not first:
            self._tally = Tally()
        return {"wrong": self._tally.add(records.pop("confusion"), records.pop("found")), **records}

    def summarise(self, records: Rows) -> dict[str, Any]:
        records["found"] = self._tally.found()
        scores = mask_scores(self._tally.confusion, self.class_names)
        self._keep_for_charts(records, scores["per_class"])
        return scores


def _stretched(mask: tf.Tensor, size: Size) -> tf.Tensor:
    """Resizes one mask by nearest neighbour."""
    return tf.image.resize(mask[:, :, None], size, "nearest")[:, :, 0]
