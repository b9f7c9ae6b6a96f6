"""Boxes around objects of one class or several."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from ..data import synthetic
from ..data.classes import choose_classes, with_classes
from ..data.formats.options import Wanted
from ..data.source import Source
from ..data.transforms import BoxCrop, Example, NativeSize, Transform, geometry
from ..engine import Terms
from ..errors import UsageError
from ..models.detection.anchors import anchors
from ..models.detection.average_precision import DetectionScore
from ..models.detection.loss import LossOptions, detection_loss
from ..models.detection.nms import Detections, detect
from .base import Task
from .box_limits import USUAL_MAX_BOXES, box_counts, max_boxes_for, padded_length
from .box_scores import COCO_METRICS, coco_scores, detection_score
from .presentation import Line, Marks, Overlay, Prediction, Rows, box_rows
from .serving import detection as in_keras_ops
from .serving import preprocessing

log = logging.getLogger(__name__)

PADDED_MULTIPLE = 128  # The coarsest stride of the anchors.
USUAL_THRESHOLD = 0.5
CURVE_POINTS = 200
MOST_BOXES, MOST_CONFIDENT_BOXES = 100_000, 10_000
TIED_SCORES = 1e-6


class Detection(Task):
    """Boxes around objects. It trains on crops of one size, and is scored on whole images by average precision.

    Its model gives [batch, anchors, 4 + 1 + classes]: box codes, the background's logit, and a logit a class.
    """

    description = "Boxes around objects, scored by average precision"
    default_model = "faceboxes"
    augmentations = ("crop", "flip", "none")
    own_resize = "stretch"
    metrics = ("ap50", "precision", "recall", *COCO_METRICS)
    directions = dict.fromkeys(metrics, "max")
    unused_settings = ("min_crop_area", "eval_crop")
    takes_logits = True
    native_size = True
    _validation: Source | None = None
    _found_any = True  # Otherwise `best_threshold` is no better than any other.

    @dataclass(frozen=True)
    class Options(LossOptions):
        """The keys of `--task_option` for detection."""

        score_threshold: float = 0.05  # Boxes that score less are dropped.
        iou_threshold: float = 0.3  # NMS drops a box that overlaps a better one by more.
        max_boxes: int = USUAL_MAX_BOXES  # For each image. A new run raises it if the data needs more.
        min_crop_area: float = 0.4  # This and the next limit the share of an image that a training crop keeps.
        max_crop_area: float = 0.9

        def __post_init__(self) -> None:
            super().__post_init__()
            check_limits(self.score_threshold, self.iou_threshold, self.max_boxes)
            if not 0 < self.min_crop_area <= self.max_crop_area <= 1:
                raise UsageError("min_crop_area and max_crop_area must be above 0, at most 1, and in that order.")

    def wanted(self) -> Wanted:
        return "boxes"

    def synthetic(self, size: geometry.Size, split: str) -> Source:
        return synthetic.boxed_shapes(size, split)

    def own_size(self, source: Source) -> bool:
        return False

    def choose_classes(self, source: Source) -> tuple[str, ...]:
        self._require_boxes(source)
        if classes := choose_classes(source, self.config.classes):
            return classes
        raise UsageError(f"The training data, from {source.where(0)} on, has not one box.")

    def select(self, source: Source) -> Source:
        self._require_boxes(source)
        return with_classes(source, self.classes, drop_others=bool(self.config.classes))

    def options_for(self, train: Source, val: Source | None) -> dict[str, Any]:
        if "max_boxes" in self.config.task_option or not hasattr(self.options, "max_boxes"):
            return {}
        counts = np.concatenate([box_counts(source, real=True) for source in (train, val) if source])
        limit = max(self.options.max_boxes, min(max_boxes_for(counts), MOST_BOXES))
        log.info("max_boxes=%d, because an image has up to %s objects.", limit, f"{counts.max():,}")
        return {"max_boxes": limit}

    def observe_validation(self, val: Source) -> None:
        self._validation, counts = val, box_counts(val, real=True)
        if beyond := np.count_nonzero(counts > getattr(self.options, "max_boxes", np.inf)):
            log.warning(
                "%d validation image(s) have more objects than max_boxes=%d, so the scores count the rest as missed, "
                "as `predict` misses them. To find them all, pass --task_option=max_boxes=%d.",
                *(beyond, self.options.max_boxes, counts.max()),
            )

    def transform(self, source: Source, training: bool) -> Transform:
        config, most = self.config, padded_length(box_counts(source))
        if not training:
            return NativeSize(PADDED_MULTIPLE, most, shrink_to=config.shrink_to)
        areas = (self.options.min_crop_area, self.options.max_crop_area)
        flip, crop = config.augment in ("flip", "crop"), config.augment == "crop"
        return BoxCrop(config.size, most, flip, crop, areas, config.ignore_regions, shrink_to=config.shrink_to)

    def prepare(self, batch: Example, seed: tf.Tensor, training: bool) -> tuple[tf.Tensor, Example]:
        images, targets = super().prepare(batch, seed, training)
        return images, {**targets, "anchors": _anchors_of(images)}

    def score(self, outputs: tf.Tensor, targets: Example) -> Terms:
        if not outputs.shape.is_compatible_with([None, targets["anchors"].shape[0], 5 + self.num_outputs]):
            raise UsageError(
                f"--model={self.config.model} is no detector: it gives outputs of shape {outputs.shape}, and a "
                f"detector gives 4 box codes and {1 + self.num_outputs} logits for each anchor. "
                f"Pass --model={self.default_model}, or a function that builds a detector. --recipe=detect builds one "
                "on a classifier's backbone."
            )
        grid, boxes, labels, valid, marked = (
            targets[k] for k in ("anchors", "boxes", "box_labels", "valid", "ignored")
        )
        ignored = valid & marked if self.config.ignore_regions else None
        sums = detection_loss(outputs, grid, boxes, labels, valid & ~marked, self.options, ignored)
        return Terms(sums.loss, sums.matches, {"matches": sums.matches})

    def records(self, outputs: tf.Tensor, targets: Example) -> Example:
        return self._with_truth(self._detect(outputs, targets["anchors"], targets["extent"]), targets)

    def fit_to_validation(self, records: Rows) -> None:
        score = self._score(records)
        self.best_threshold, self._found_any = score.threshold, score.recall > 0

    def decisions(self, records: Rows) -> Rows:
        threshold = USUAL_THRESHOLD if self.best_threshold is None else self.best_threshold
        return {"threshold": np.full(np.shape(records["num_boxes"]), threshold)}

    @property
    def lacks_fit(self) -> bool:
        return self.best_threshold is None

    def to_remember(self) -> dict[str, Any]:
        return {"threshold": self.best_threshold} if self.best_threshold is not None and self._found_any else {}

    def restore_memory(self, memory: Mapping[str, Any]) -> None:
        self.best_threshold, self._found_any = memory.get("threshold"), True

    def summarise(self, records: Rows) -> dict[str, Any]:
        score, kept = self._score(records), self._score(records, above_threshold=True)
        by_class = {self.class_names[label]: value for label, value in score.class_ap50.items()}
        point = {
            "precision": kept.hits / max(1, kept.hits + kept.false_positives),
            "recall": kept.hits / max(1, kept.hits + kept.misses),
            "threshold": USUAL_THRESHOLD if self.best_threshold is None else self.best_threshold,
        }
        coco = self._coco_scores(records)
        if self.config.best_metric in coco and coco[self.config.best_metric] is None:
            coco[self.config.best_metric] = np.nan  # The best needs a number.
        scores = {"ap50": score.ap50, **point, "class_ap50": by_class, **coco}
        return {name: scores[name] for name in self.metrics if name in scores} | scores

    def minor_metrics(self) -> tuple[str, ...]:
        return COCO_METRICS

    def preprocess(self, images: tf.Tensor) -> tf.Tensor:
        return preprocessing.pad_to_multiple(images, PADDED_MULTIPLE)

    def decode(self, outputs: tf.Tensor, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """Boxes are fractions of the image as it was given."""
        if preprocessing.is_symbolic(images):
            return in_keras_ops.detect(outputs, images, self.num_outputs, PADDED_MULTIPLE, **self._limits())
        size = tf.shape(images)[1:3]
        padded = (size + PADDED_MULTIPLE - 1) // PADDED_MULTIPLE * PADDED_MULTIPLE
        extent = (tf.cast(size, tf.float32) / tf.cast(padded, tf.float32))[None]
        found = self._detect(outputs, anchors(padded[0], padded[1]), extent)
        return found._replace(boxes=found.boxes / tf.concat([extent, extent], 1))._asdict()

    def difference(self, expected: Rows, actual: Rows) -> float:
        """Of the median box, weighted by score: rounding can tip a threshold, or change which of two boxes wins."""
        (gaps, weights), (back, back_weights) = self._gaps(expected, actual), self._gaps(actual, expected)
        gaps, weights = np.concatenate([gaps, back]), np.concatenate([weights, back_weights]) + TIED_SCORES
        if not np.isfinite(actual["boxes"].sum() + actual["scores"].sum()):
            return np.nan
        return float(np.quantile(gaps, 0.5, weights=weights, method="inverted_cdf")) if len(gaps) else 0.0

    def keep_scores_from(self, threshold: float) -> None:
        self.options = replace(self.options, score_threshold=threshold)

    def lift_limits(self, threshold: float) -> None:
        """The run's `max_boxes` bounds the weak boxes. Of the confident ones, a new image may have many more."""
        if threshold > self.options.score_threshold and "max_boxes" not in self.config.ever_asked.get(
            "task_option", {}
        ):
            self.options = replace(self.options, max_boxes=max(self.options.max_boxes, MOST_CONFIDENT_BOXES))

    def export_facts(self) -> dict[str, Any]:
        return self._limits() | {"best_threshold": self.best_threshold}

    def line(self, prediction: Prediction) -> Line:
        boxes, scores, labels = _real({name: rows[0] for name, rows in prediction.found.items()})
        names = [self.class_names[label] for label in labels]
        return {"boxes": prediction.in_pixels(boxes), "scores": scores.tolist(), "labels": names}

    def table_rows(self, line: Line) -> list[dict[str, Any]]:
        return box_rows(line)

    def overlay(self, line: Line) -> Overlay:
        names = [f"{label} " * (self.num_outputs > 1) for label in line["labels"]]
        captions = [f"{name}{score:.0%}" for name, score in zip(names, line["scores"], strict=True)]
        return Overlay(boxes=line["boxes"], box_captions=captions)

    def marks(self, example: Rows, record: Rows | None = None) -> Marks:
        valid = example["valid"] & ~example["ignored"]
        truth = example["boxes"][valid].tolist()
        if record is None:
            names = [self.class_names[label] for label in example["box_labels"][valid]]
            counts = ", ".join(f"{name}: {count}" for name, count in Counter(names).most_common())
            return Marks(counts or "no boxes", truth, true_labels=names)
        found = record["boxes"][(record["scores"] >= self._thresholds(record)) & (record["scores"] > 0)].tolist()
        return Marks(f"{len(truth)} true (green), {len(found)} found (red)", truth, found)

    def badness(self, records: Rows) -> np.ndarray:
        """The missed boxes and the false ones."""
        numbered = {"example": np.arange(len(records["num_boxes"]))} | records
        rows = ({name: column[at, None] for name, column in numbered.items()} for at in numbered["example"])
        scores = (self._score(row, above_threshold=True) for row in rows)
        return np.array([score.misses + score.false_positives for score in scores])

    def charts(self, records: Rows) -> dict[str, Any]:
        curve = self._score(records).curve
        _, reached = np.unique(np.round(curve.recall * CURVE_POINTS), return_index=True)
        by_class = self._coco_scores(records)["per_class"]
        rows = sorted((item for item in by_class.items() if item[1]["boxes"]), key=lambda item: item[1]["map"])
        return {
            "precision_recall": np.column_stack([curve.recall, curve.precision])[reached].tolist(),
            "scores": {"of": "class", "remark": "COCO's average precision, the lowest first", "rows": dict(rows)},
        }

    def _thresholds(self, records: Rows) -> np.ndarray:
        return (records if "threshold" in records else self.decisions(records))["threshold"]

    def _score(self, records: Rows, *, above_threshold: bool = False) -> DetectionScore:
        lowest = self._thresholds(records)[:, None] if above_threshold else 0.0
        return detection_score(records, self._validation, lowest, regions=self.config.ignore_regions)

    def _coco_scores(self, records: Rows) -> dict[str, Any]:
        return coco_scores(records, self._validation, self.class_names, limited=self.config.coco_limit)

    def _with_truth(self, found: Detections, targets: Example) -> Example:
        truth = {f"true_{name}": targets[name] for name in ("boxes", "box_labels", "ignored", "valid")}
        return {**found._asdict(), **truth, "extent": targets["extent"]}

    def _detect(self, outputs: tf.Tensor, all_anchors: tf.Tensor, extent: tf.Tensor) -> Detections:
        """`extent` [batch or 1, 2] is the share of the model's input that is not padding."""
        found = detect(outputs, all_anchors, **self._limits())
        return found._replace(boxes=tf.minimum(found.boxes, tf.concat([extent, extent], 1)[:, None]))

    def _limits(self) -> dict[str, Any]:
        return {name: getattr(self.options, name) for name in ("score_threshold", "iou_threshold", "max_boxes")}

    def _gaps(self, found: Rows, other: Rows) -> tuple[np.ndarray, np.ndarray]:
        """For each box: how far the nearest of the others is, and how far its score is above the threshold."""
        (boxes, scores, labels), (other_boxes, other_scores, other_labels) = _real(found), _real(other)
        moved = np.abs(boxes[:, None] - other_boxes).max(-1) + (labels[:, None] != other_labels)
        # Over a flat area scores tie, and runtimes break ties as they please.
        moved[(np.abs(scores[:, None] - scores) < TIED_SCORES).sum(1) > 1] = 0
        margins = np.maximum(scores - self.options.score_threshold, 0)
        nearest = np.maximum(moved, np.abs(scores[:, None] - other_scores)).min(1, initial=1)
        return np.minimum(nearest, margins), margins

    def _require_boxes(self, source: Source) -> None:
        if source.boxes is None:
            raise UsageError(
                f"--task={self.config.task} needs boxes, but {source.where(0)} ({source.format}) has none."
            )


def check_limits(score_threshold: float, iou_threshold: float, max_boxes: int) -> None:
    if not (0 <= score_threshold <= 1 and 0 <= iou_threshold <= 1 and 0 < max_boxes <= MOST_BOXES):
        raise UsageError(
            f"score_threshold and iou_threshold must be from 0 to 1, and max_boxes from 1 to {MOST_BOXES:,}."
        )


def _real(found: Rows) -> tuple[np.ndarray, ...]:
    return tuple(found[name][: found["num_boxes"]] for name in ("boxes", "scores", "labels"))


def _anchors_of(images: tf.Tensor) -> tf.Tensor:
    height, width = images.shape[1:3]
    return anchors(height, width) if height and width else anchors(tf.shape(images)[1], tf.shape(images)[2])
