"""Boxes from a feature pyramid on a classifier's backbone."""

from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from ...data.source import Source
from ...data.transforms import Example, Transform
from ...data.transforms.geometry import Size
from ...data.transforms.letterbox import Letterbox, ScaledCrop, canvas_for
from ...engine import Terms
from ...errors import UsageError
from ...models.detection.dense import Grid
from ...models.detection.dense_loss import dense_loss
from ...models.detection.nms import suppress
from ...models.networks.pyramid import pyramid_detector
from ...models.spec import ModelSpec
from ...models.surgery.graph import first_output
from ..serving.hooks import Framing, resampling_of
from ..serving.preprocessing import IN_INTEGERS, letterbox, letterbox_extent
from .base import BoxTask, with_truth
from .limits import Limits, box_counts, limits_of, padded_length
from .scores import COCO_METRICS

STRIDES = (4, 8, 16, 32, 64, 128)
WIDEST, LARGEST_ZOOM = 1024, 4
TRIMMED_MULTIPLE = 32  # Most backbones halve an image five times.


class DenseDetection(BoxTask):
    """Boxes, from a feature pyramid on the backbone of any convolutional --model.

    Each image is scaled to fit in --image_size, so all shapes are fixed. The model gives [batch, points, 4 + classes].
    """

    default_model = "resnet18"
    metrics = (*COCO_METRICS, "ap50", "precision", "recall")
    framing = Framing("pad", whole_images=True)

    @dataclass(frozen=True)
    class Options(Limits):
        """The keys of `--task_option` for the dense detector."""

        zoom: float = 1.4  # Training makes an image up to this many times larger or smaller.
        trim: bool = True  # A square --image_size loses the rows or columns that no training image would fill.
        width: int = 96  # The channels of the pyramid and the head.
        min_stride: int = 8  # This and the next are the pyramid's finest and coarsest levels.
        max_stride: int = 32

        def __post_init__(self) -> None:
            super().__post_init__()
            if not (1 <= self.zoom <= LARGEST_ZOOM and 1 <= self.width <= WIDEST):
                raise UsageError(f"zoom must be from 1 to {LARGEST_ZOOM}, and width from 1 to {WIDEST:,}.")
            if not ({self.min_stride, self.max_stride} <= {*STRIDES} and self.min_stride <= self.max_stride):
                choices = ", ".join(map(str, STRIDES))
                raise UsageError(f"min_stride and max_stride must be among {choices}, and in that order.")

    @property
    def grid(self) -> Grid:
        """The points that the model's outputs belong to."""
        strides = (stride for stride in STRIDES if self.options.min_stride <= stride <= self.options.max_stride)
        return Grid(self.config.size, tuple(strides))

    def fit_size(self, size: Size, source: Source) -> Size:
        if not self.options.trim or size[0] != size[1] or source.sizes is None:
            return size
        filled = (source.sizes * size[0] / source.sizes.max(1, keepdims=True)).max(0)
        rows, columns = np.minimum(np.ceil(filled / TRIMMED_MULTIPLE) * TRIMMED_MULTIPLE, size[0])
        return int(rows), int(columns)

    def build_model(self, spec: ModelSpec) -> keras.Model:
        def refuse_detector(classifier: keras.Model) -> None:
            if len(first_output(classifier).shape) == 3:
                raise UsageError(
                    f"--model={self.config.model} is a detector already, and --task={self.config.task} builds one on "
                    "a classifier's backbone. Pass --recipe=faceboxes to train it as it is, or --model=resnet18."
                )

        backbone = spec.features(self.model_input_shape, refuse_detector)
        return pyramid_detector(backbone, self.grid, self.num_outputs, self.options.width)

    def check_outputs(self, model: keras.Model) -> None:
        """Checks nothing, since the task made the outputs itself."""

    def transform(self, source: Source, training: bool) -> Transform:
        config, most = self.config, padded_length(box_counts(source))
        if not training:
            return Letterbox(config.size, most, shrink_to=config.shrink_to)
        flip, crop, zoom = config.augment in ("flip", "crop"), config.augment == "crop", self.options.zoom
        canvas = None
        if config.antialias and source.sizes is not None:  # Without it, each example reads the image's own pixels.
            canvas = canvas_for(source.sizes, config.size, zoom if crop else 1, config.shrink_to)
        return ScaledCrop(
            config.size, most, flip, crop, zoom, config.ignore_regions, canvas, shrink_to=config.shrink_to
        )

    def score(self, outputs: tf.Tensor, targets: Example) -> Terms:
        boxes, valid, marked = targets["boxes"] * self._canvas(), targets["valid"], targets["ignored"]
        sums = dense_loss(outputs, self.grid, boxes, targets["box_labels"], valid & ~marked, valid & marked)
        return Terms(sums.loss, sums.matches, {"matches": sums.matches})

    def records(self, outputs: tf.Tensor, targets: Example) -> Example:
        candidates = self._candidates(outputs, tf.concat([targets["extent"]] * 2, 1)[:, None])
        return with_truth(suppress(*candidates, **limits_of(self.options)), targets)

    def minor_metrics(self) -> tuple[str, ...]:
        return (*COCO_METRICS[2:], "ap50", "threshold")

    def preprocess(self, images: tf.Tensor) -> tf.Tensor:
        return letterbox(images, self.config.size, resampling_of(self.config))

    def decode(self, outputs: tf.Tensor, images: tf.Tensor) -> dict[str, tf.Tensor]:
        extent = letterbox_extent(images, self.config.size)
        found = self._chosen(*self._candidates(outputs, extent))
        return found | {"boxes": found["boxes"] / extent}

    def _canvas(self) -> np.ndarray:
        return np.array(self.config.size * 2, np.float32)

    def _candidates(self, outputs: tf.Tensor, extent: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each point's box, as fractions of the canvas, and its scores: below 0 if it is off the image."""
        boxes = ops.minimum(ops.relu(self.grid.boxes(outputs) / self._canvas()), extent)
        if IN_INTEGERS.get():  # Eight bits cannot tell a tiny box from an empty one.
            return boxes, ops.sigmoid(outputs[:, :, 4:])
        seen = ops.min(boxes[:, :, 2:] - boxes[:, :, :2], -1, keepdims=True) > 0
        return boxes, ops.sigmoid(outputs[:, :, 4:]) - 2 * (1 - ops.cast(seen, "float32"))
