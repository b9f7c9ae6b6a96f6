"""Boxes from a model that scores FaceBoxes's anchors."""

from dataclasses import dataclass

import tensorflow as tf
from keras import ops

from ...data.source import Source
from ...data.transforms import Example, Transform
from ...data.transforms.boxes import BoxCrop, NativeSize
from ...data.transforms.resampling import is_symbolic
from ...engine import Terms
from ...errors import UsageError
from ...models.detection.anchors import anchors
from ...models.detection.boxes import decode
from ...models.detection.loss import LossOptions, detection_loss
from ...models.detection.nms import Detections, detect
from ..serving.hooks import Framing
from ..serving.preprocessing import pad_to_multiple
from . import keras_nms
from .base import BoxTask, with_truth
from .limits import Limits, box_counts, limits_of, padded_length
from .scores import COCO_METRICS

PADDED_MULTIPLE = 128  # The coarsest stride of the anchors.


class Detection(BoxTask):
    """Boxes around objects, scored by average precision.

    It trains on crops of one size, and is scored on whole images. Its model gives [batch, anchors, 4 + 1 + classes]:
    box codes, the background's logit, and a logit a class.
    """

    default_model = "faceboxes"
    framing = Framing("stretch", whole_images=True, native_size=True)
    metrics = ("ap50", "precision", "recall", *COCO_METRICS)
    takes_logits = True

    @dataclass(frozen=True)
    class Options(Limits, LossOptions):
        """The keys of `--task_option` for detection."""

        iou_threshold: float = 0.3
        min_crop_area: float = 0.4  # This and the next limit the share of an image that a training crop keeps.
        max_crop_area: float = 0.9

        def __post_init__(self) -> None:
            LossOptions.__post_init__(self)
            Limits.__post_init__(self)
            if not 0 < self.min_crop_area <= self.max_crop_area <= 1:
                raise UsageError("min_crop_area and max_crop_area must be above 0, at most 1, and in that order.")

    def transform(self, source: Source, training: bool) -> Transform:
        config, most = self.config, padded_length(box_counts(source))
        if not training:
            return NativeSize(PADDED_MULTIPLE, most, shrink_to=config.shrink_to)
        areas = (self.options.min_crop_area, self.options.max_crop_area)
        flip, crop = config.augment in ("flip", "crop"), config.augment == "crop"
        return BoxCrop(config.size, most, flip, crop, areas, config.ignore_regions, shrink_to=config.shrink_to)

    def prepare(self, batch: Example, seed: tf.Tensor, training: bool) -> tuple[tf.Tensor, Example]:
        images, targets = super().prepare(batch, seed, training)
        size = images.shape[1:3] if all(images.shape[1:3]) else (tf.shape(images)[1], tf.shape(images)[2])
        return images, {**targets, "anchors": anchors(*size)}

    def score(self, outputs: tf.Tensor, targets: Example) -> Terms:
        grid, valid, marked = targets["anchors"], targets["valid"], targets["ignored"]
        if not outputs.shape.is_compatible_with([None, grid.shape[0], 5 + self.num_outputs]):
            raise UsageError(
                f"--model={self.config.model} is no detector: it gives outputs of shape {outputs.shape}, and a "
                f"detector gives 4 box codes and {1 + self.num_outputs} logits for each anchor. "
                f"Pass --model={self.default_model}, or a function that builds a detector. --recipe=detect builds one "
                "on a classifier's backbone."
            )
        real, ignored = valid & ~marked, valid & marked if self.config.ignore_regions else None
        sums = detection_loss(outputs, grid, targets["boxes"], targets["box_labels"], real, self.options, ignored)
        return Terms(sums.loss, sums.matches, {"matches": sums.matches})

    def records(self, outputs: tf.Tensor, targets: Example) -> Example:
        return with_truth(self._detect(outputs, targets["anchors"], targets["extent"]), targets)

    def minor_metrics(self) -> tuple[str, ...]:
        return COCO_METRICS

    def preprocess(self, images: tf.Tensor) -> tf.Tensor:
        return pad_to_multiple(images, PADDED_MULTIPLE)

    def decode(self, outputs: tf.Tensor, images: tf.Tensor) -> dict[str, tf.Tensor]:
        if is_symbolic(images):
            boxes, scores, extent = keras_nms.candidates(outputs, images, self.num_outputs, PADDED_MULTIPLE)
        else:
            size = tf.shape(images)[1:3]
            padded = (size + PADDED_MULTIPLE - 1) // PADDED_MULTIPLE * PADDED_MULTIPLE
            extent = tf.tile(tf.cast(size, tf.float32) / tf.cast(padded, tf.float32), [2])
            boxes = decode(outputs[:, :, :4], anchors(padded[0], padded[1]))
            scores = tf.nn.softmax(outputs[:, :, 4:])[:, :, 1:]
        found = self._chosen(boxes, scores)
        return found | {"boxes": ops.minimum(found["boxes"], extent) / extent}

    def _detect(self, outputs: tf.Tensor, grid: tf.Tensor, extent: tf.Tensor) -> Detections:
        """Returns the boxes after NMS, cut to `extent` [batch or 1, 2]: the share of the input that is not padding."""
        found = detect(outputs, grid, **limits_of(self.options))
        return found._replace(boxes=tf.minimum(found.boxes, tf.concat([extent, extent], 1)[:, None]))
