"""Says by how many degrees an image is turned, counter-clockwise."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from keras import ops

from ..data import synthetic
from ..data.formats.options import ReadOptions, Wanted
from ..data.formats.plain.angles import degrees_of
from ..data.source import Source
from ..data.targets.base import Unlabelled
from ..data.transforms import Example, Transform, geometry
from ..data.transforms.rotation import RandomTurn, Turn
from ..engine import Terms
from ..errors import UsageError
from .base import Task
from .presentation import Line, Marks, Overlay, Prediction, Rows, spread
from .serving.hooks import Framing

DEGREES = tuple(map(str, range(360)))


class Orientation(Task):
    """The angle that an image is turned by.

    It learns the sine and cosine, from images that are labelled with their angle, or upright ones, which it turns.
    """

    default_model = "mobilenet_v1"
    augmentations = ("none",)
    framing = Framing("crop", makes_targets=True)  # Stretching would change the angle.
    metrics = ("angle_error",)
    unused_settings = ("ignore_regions", "coco_limit", "classes", "class_names")

    @dataclass(frozen=True)
    class Options:
        """The keys of `--task_option` for orientation."""

        angles: Literal["auto", "labels", "generated"] = "auto"  # Where the angles come from.
        max_angle: float = 180.0  # The largest generated angle, in degrees, either way.
        angle_step: float = 0.0  # Generated angles are multiples of this; 0 for any.

        def __post_init__(self) -> None:
            if not 0 <= self.angle_step <= self.max_angle <= 180 or not self.max_angle:
                raise UsageError("max_angle must be above 0 and at most 180, and angle_step from 0 to max_angle.")

    def wanted(self) -> Wanted:
        return "labels" if self.options.angles == "labels" else "images"

    def adjust_reading(self, options: ReadOptions) -> ReadOptions:
        return replace(options, angles=self.options.angles != "generated")

    def synthetic(self, size: geometry.Size, split: str) -> Source:
        return synthetic.landscapes((2 * max(size),) * 2, split)

    def _turns(self, source: Source) -> bool:
        return self._angles(source) is None

    def choose_classes(self, source: Source) -> tuple[str, ...]:
        return ()

    def select(self, source: Source) -> Source:
        if (angles := self._angles(source)) is None:
            return source.with_target(Unlabelled(()), sizes=None)
        # Whole degrees stay plain labels, by which stored runs know their data.
        exact = {"angle": angles} if np.any(angles % 1) else {}
        whole = (angles.round() % 360).astype(np.int32)
        return replace(source, labels=whole, label_names=DEGREES, targets={**source.targets, **exact})

    def strata(self, source: Source) -> None:
        return None

    def transform(self, source: Source, training: bool) -> Transform:
        if source.labels is not None:
            return super().transform(source, training)
        kind, options = RandomTurn if training else Turn, self.options
        return kind(self.config.size, options.max_angle, options.angle_step, shrink_to=self.config.shrink_to)

    @property
    def num_outputs(self) -> int:
        return 2

    def prepare(self, batch: Example, seed: tf.Tensor, training: bool) -> tuple[tf.Tensor, Example]:
        angle = batch["angle"] if "angle" in batch else tf.cast(batch["label"], tf.float32)
        return self.normalise(batch["image"]), {"angle": angle}

    def score(self, outputs: tf.Tensor, targets: Example) -> Terms:
        radians = targets["angle"] * (math.pi / 180)
        wanted = tf.stack([tf.sin(radians), tf.cos(radians)], -1)
        loss = tf.reduce_sum(tf.square(tf.math.l2_normalize(outputs, -1) - wanted), -1) / 2
        return Terms(loss, metrics={"angle_error": self.records(outputs, targets)["error"]})

    def records(self, outputs: tf.Tensor, targets: Example) -> Example:
        angle = _degrees(outputs)
        return {"angle": angle, "error": tf.abs((angle - targets["angle"] + 180) % 360 - 180)}

    def decode(self, outputs: tf.Tensor, images: tf.Tensor) -> dict[str, tf.Tensor]:
        length = ops.sqrt(ops.maximum(ops.sum(ops.square(outputs), 1, keepdims=True), 1e-12))
        return {"angle": _degrees(outputs), "sin_cos": outputs / length}

    def difference(self, expected: Rows, actual: Rows) -> float:
        radians = math.radians(abs((float(actual["angle"]) - float(expected["angle"]) + 180) % 360 - 180))
        return float(np.max([radians, *np.abs(actual["sin_cos"] - expected["sin_cos"])]))

    def line(self, prediction: Prediction) -> Line:
        return {"angle": float(prediction.found["angle"][0])}

    def overlay(self, line: Line) -> Overlay:
        return Overlay(turn=-line["angle"])

    def marks(self, example: Rows, record: Rows | None = None) -> Marks:
        angle = (float(example["angle"] if "angle" in example else example["label"]) + 180) % 360 - 180
        return Marks(f"{round(angle, 1):g}°" + (f", taken for {record['angle']:.1f}°" if record else ""))

    def charts(self, records: Rows) -> dict[str, Any]:
        return spread("Angle error in degrees", records["error"], 0, 180)

    def _angles(self, source: Source) -> np.ndarray | None:
        """Returns each example's angle in degrees from 0 to 360, or None if the angles are to be generated."""
        how = self.options.angles
        if how == "generated":
            return None
        degrees = np.array(degrees_of(tuple(source.label_names)), np.float64)  # NaN for a label that is no number.
        if source.labels is None or np.isnan(degrees).any():
            if how == "auto":
                return None
            first = 0 if source.labels is None else int(np.isnan(degrees)[source.labels].argmax())
            raise UsageError(f"--task_option=angles=labels, but the label of {source.where(first)} is not a number.")
        # Class numbers look like angles too, but count up from 0 or 1, and folders and arrays usually hold classes.
        if how == "auto" and (source.format in ("folders", "idx", "npz") or _counts_up(degrees)):
            raise UsageError(
                f"The labels, as of {source.where(0)}, could be angles or classes. Pass --task_option=angles=labels "
                "if they are degrees, or --task_option=angles=generated if the images are upright."
            )
        return degrees[source.labels] % 360


def _counts_up(labels: np.ndarray) -> bool:
    is_range = labels.min() in (0, 1) and np.ptp(labels) == len(labels) - 1
    return is_range and not np.any(labels % 1) and len(labels) not in (360, 361)


def _degrees(outputs: tf.Tensor) -> tf.Tensor:
    return ops.arctan2(outputs[:, 0], outputs[:, 1]) * (180 / math.pi)
