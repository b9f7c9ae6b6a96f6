"""Says which of 45 displacements separates a window from the face in it."""

import os
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from ..data import synthetic
from ..data.classes import choose_classes, with_classes
from ..data.formats.options import Wanted
from ..data.source import Boxes, Source
from ..data.transforms import Example, Transform, geometry
from ..data.transforms.windows import Stretched, Window
from ..engine import Terms
from ..errors import UsageError
from ..models.detection.boxes import iou
from ..models.detection.calibration import IDENTITY, PATTERNS, correct, mean_pattern, window_for
from .base import require_target
from .classification import Classification
from .presentation import CORNERS, Line, Marks, Overlay, Prediction, Rows, box_rows, spread
from .serving import preprocessing
from .serving.hooks import Framing, resampling_of, resize_mode

CLASSES = tuple(str(label) for label in range(len(PATTERNS)))
WHOLE = (0.0, 0.0, 1.0, 1.0)


class Calibration(Classification):
    """Corrects a face's box, from patches or from box annotations.

    It classifies which of 45 displacements separates a window from the face. Patches come with their labels; from
    annotations, all 45 windows a face are cut.
    """

    default_model = "calibration48"
    augmentations = ("none",)
    framing = Framing("stretch", makes_targets=True, windows=True)
    aids = ("label_smoothing",)
    auxiliary_heads = False
    flip_invariant = False
    metrics = ("iou_after", "iou_before", *Classification.metrics)
    unused_settings = ("ignore_regions", "coco_limit", "eval_crop")

    @dataclass(frozen=True)
    class Options:
        """The keys of `--task_option` for calibration."""

        threshold: float = 0.1  # The patterns that are more probable than this are averaged.
        min_face: int = 24  # Pixels, on the shorter side.

    def wanted(self) -> Wanted:
        return "boxes"

    def labels_are_classes(self, source: Source) -> bool:
        return False

    def synthetic(self, size: geometry.Size, split: str) -> Source:
        source = synthetic.boxed_shapes((128, 128), split)
        return source if split == "train" else source.take(np.arange(8))

    def choose_classes(self, source: Source) -> tuple[str, ...]:
        return CLASSES

    def select(self, source: Source) -> Source:
        if source.boxes is not None:
            return with_classes(source, choose_classes(source, self.config.classes), drop_others=True)
        require_target(self, source)
        return with_classes(source, CLASSES, drop_others=False)

    def groups(self, source: Source) -> np.ndarray | None:
        """Groups patches by photograph. A patch's file has its name, with the face's number in front."""
        if source.boxes is not None:
            return None
        names = [re.sub(r"^\d+(?=[^\d.])", "", os.path.basename(source.where(i))) for i in range(len(source))]
        return np.unique(names, return_inverse=True)[1]

    def strata(self, source: Source) -> None:
        return None

    def examples(self, source: Source) -> Source:
        if source.boxes is None or source.sizes is None:
            return source
        owners = source.boxes.owners()
        scale = np.tile(source.sizes[owners], 2)
        top, left, bottom, right = (source.boxes.corners * scale).T
        faces = np.stack([left, top, right - left, bottom - top], 1)
        large = np.flatnonzero(~source.boxes.ignored & (faces[:, 2:].min(1).round(2) >= self.options.min_face))
        if not len(large):
            raise UsageError(f"No box, from {source.where(0)} on, has min_face={self.options.min_face} pixels a side.")
        face, label = np.repeat(large, len(CLASSES)), np.tile(np.arange(len(CLASSES), dtype=np.int32), len(large))
        with tf.device("CPU:0"):
            x, y, width, height = window_for(faces[face], label).numpy().T
        corners = (np.stack([y, x, y + height, x + width], 1) / scale[face]).astype(np.float32)
        windows = Boxes(np.arange(len(face) + 1), corners, label, np.zeros(len(face), bool))
        images = replace(source, boxes=None).take(owners[face])
        return replace(images, labels=label, label_names=CLASSES, boxes=windows)

    def transform(self, source: Source, training: bool) -> Transform:
        kind = Stretched if source.boxes is None else Window
        return kind(self.config.size, shrink_to=self.config.shrink_to)

    def score(self, outputs: tf.Tensor, targets: Example) -> Terms:
        scored = super().score(outputs, targets)
        # IoU does not depend on where a face is or on its size, so one face stands for all.
        window = window_for(WHOLE, targets["label"])
        corrected = correct(window, mean_pattern(tf.nn.softmax(outputs), self.options.threshold))
        overlaps = {
            name: iou(_corners(boxes), tf.constant([WHOLE]))[:, 0]
            for name, boxes in (("iou_before", window), ("iou_after", corrected))
        }
        return scored._replace(metrics={**(scored.metrics or {}), **overlaps})

    def records(self, outputs: tf.Tensor, targets: Example) -> Example:
        overlap = (self.score(outputs, targets).metrics or {})["iou_after"]
        return {**super().records(outputs, targets), "box": self._box(outputs), "iou": overlap}

    def preprocess(self, images: tf.Tensor) -> tf.Tensor:
        return preprocessing.fit(images, self.config.size, 1.0, resize_mode(self), resampling_of(self.config))

    def decode(self, outputs: tf.Tensor, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """Adds `box`: the face, as fractions of the patch."""
        return {**super().decode(outputs, images), "box": self._box(outputs)}

    def line(self, prediction: Prediction) -> Line:
        scores, windows = prediction.found["probabilities"], prediction.windows
        frames = np.array([WHOLE]) if windows is None else windows
        corner, extent = np.tile(frames[:, :2], 2), np.tile(frames[:, 2:] - frames[:, :2], 2)
        line = super().line(prediction) if windows is None else {"windows": prediction.in_pixels(windows)}
        return line | {
            "boxes": prediction.in_pixels(corner + prediction.found["box"] * extent),
            "scores": scores.max(1).tolist(),
            "labels": [self.class_names[label] for label in scores.argmax(1)],
        }

    def table_rows(self, line: Line) -> list[dict[str, Any]]:
        rows = box_rows(line)
        if "windows" in line:
            for row, window in zip(rows, line["windows"] or [("",) * 4], strict=True):
                row |= {f"window_{name}": value for name, value in zip(CORNERS, window, strict=True)}
        return rows

    def overlay(self, line: Line) -> Overlay:
        return Overlay(boxes=line["boxes"], given_boxes=line.get("windows", ()))

    def marks(self, example: Rows, record: Rows | None = None) -> Marks:
        label = int(example["label"])
        face = [_corners(correct(WHOLE, PATTERNS[label])).numpy().tolist()]
        if record is None:
            return Marks(f"pattern {label}", face)
        return Marks(f"IoU {record['iou']:.2f}: true (green), corrected (red)", face, [record["box"].tolist()])

    def badness(self, records: Rows) -> np.ndarray:
        return 1 - records["iou"]

    def charts(self, records: Rows) -> dict[str, Any]:
        return {**super().charts(records), **spread("IoU after correction", records["iou"], 0, 1)}

    def _box(self, outputs: tf.Tensor) -> tf.Tensor:
        """Returns the mean of the likely patterns' boxes, which is the box of their mean pattern."""
        scale, dx, dy = PATTERNS.T
        boxes = np.stack([dy, dx, dy + scale, dx + scale], 1)
        chosen = ops.cast(ops.softmax(outputs) > self.options.threshold, "float32")
        total = ops.matmul(chosen, boxes - boxes[IDENTITY])
        return total / ops.maximum(ops.sum(chosen, 1, keepdims=True), 1.0) + boxes[IDENTITY]


def _corners(boxes: tf.Tensor) -> tf.Tensor:
    """Converts (x, y, width, height) to (ymin, xmin, ymax, xmax)."""
    x, y, width, height = tf.unstack(boxes, 4, axis=-1)
    return tf.stack([y, x, y + height, x + width], -1)
