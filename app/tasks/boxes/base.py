"""What the detectors share: their data, their scores and their answers."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from ...data import synthetic
from ...data.source import Source
from ...data.transforms import Example, geometry
from ...data.transforms.resampling import is_symbolic
from ...errors import UsageError
from ...models.detection.average_precision import DetectionScore
from ...models.detection.confusion import confusion_cells
from ...models.detection.nms import Detections, suppress
from ..base import Task
from ..presentation import Line, Marks, Overlay, Prediction, Rows, box_rows, rows_at, score_table
from ..serving.hooks import USUAL_THRESHOLD
from ..serving.preprocessing import IN_INTEGERS
from . import keras_nms
from .limits import MOST_BOXES, MOST_CONFIDENT_BOXES, box_counts, limits_of, max_boxes_for
from .mistakes import confusion_chart, confusion_matrix, mistake_marks
from .scores import ImageBoxes, box_difference, coco_scores, detection_score, found_and_true, unpadded

log = logging.getLogger(__name__)

CURVE_POINTS = 200


class BoxTask(Task):
    """Boxes around objects, scored by average precision.

    A subclass gives a `framing` with `whole_images`, `transform`, `score`, `records` by `with_truth`, `preprocess`, and
    `decode` with boxes as fractions of the image as it was given. Its `Options` extend `Limits`.
    """

    target_kind = "boxes"
    augmentations = ("crop", "flip", "none")
    unused_settings = ("min_crop_area", "eval_crop")
    best_threshold: float | None = None  # `predict`'s default --score_threshold, once a run has found it.
    _validation: Source | None = None
    _found_any = True  # Otherwise `best_threshold` is no better than any other.
    suppresses = True  # Under --nonms, `decode` gives `boxes` [batch, candidates, 4] and their `scores` for each class.

    def synthetic(self, size: geometry.Size, split: str) -> Source:
        return synthetic.boxed_shapes(size, split)

    def choose_classes(self, source: Source) -> tuple[str, ...]:
        if classes := super().choose_classes(source):
            return classes
        raise UsageError(f"The training data, from {source.where(0)} on, has not one box.")

    def _options_for(self, train: Source, val: Source | None) -> dict[str, Any]:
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

    def fit_to_validation(self, records: Rows) -> None:
        score = self._score(records)
        self.best_threshold, self._found_any = score.threshold, score.recall > 0

    def decisions(self, records: Rows) -> Rows:
        return {"threshold": np.full(np.shape(records["num_boxes"]), self._threshold)}

    def to_remember(self) -> dict[str, Any]:
        return {"threshold": self.best_threshold} if self.best_threshold is not None and self._found_any else {}

    def restore_memory(self, memory: Mapping[str, Any]) -> None:
        self.best_threshold, self._found_any = memory.get("threshold"), True

    def summarise(self, records: Rows) -> dict[str, Any]:
        score, coco = self._keep_for_charts(records, self._average_precisions(records))
        kept = self._score(records, above_threshold=True)
        scores = {
            "ap50": score.ap50,
            "precision": kept.hits / max(1, kept.hits + kept.false_positives),
            "recall": kept.hits / max(1, kept.hits + kept.misses),
            "threshold": self._threshold,
            "class_ap50": {self.class_names[label]: value for label, value in score.class_ap50.items()},
            **coco,
            "confusion": confusion_matrix(self._confusion(records), len(self.class_names)),
        }
        if scores.get(best := self.config.best_metric or "", 0) is None:
            scores[best] = np.nan  # The best needs a number.
        return {name: scores[name] for name in self.metrics if name in scores} | scores

    def difference(self, expected: Rows, actual: Rows) -> float:
        if self.suppresses:
            return box_difference(expected, actual, self.options.score_threshold)
        moved, rescored = (np.abs(actual[name] - expected[name]).max(-1) for name in ("boxes", "scores"))
        weights = np.maximum(expected["scores"], actual["scores"]).max(-1) ** 2  # Most candidates are background.
        return float(np.average(np.maximum(moved, rescored), weights=weights + 1e-12))

    def keep_all_boxes(self) -> None:
        self.suppresses = False

    def answers(self, network: Callable[[Any], Any], images: tf.Tensor) -> dict[str, tf.Tensor]:
        if self.suppresses and IN_INTEGERS.get():
            raise UsageError(
                "With --input_size an int8 TFLite file is integer throughout, and NMS needs floats. Add --nonms, and "
                "suppress the boxes yourself, or leave out --input_size."
            )
        return super().answers(network, images)

    def keep_scores_from(self, threshold: float | None, *, exporting: bool = False) -> None:
        """Sets `score_threshold`. `predict` also lifts the run's `max_boxes`, as a new image may have more objects."""
        threshold = self._threshold if threshold is None else threshold
        is_users_limit = "max_boxes" in self.config.ever_asked.get("task_option", {})
        if threshold > self.options.score_threshold and not (exporting or is_users_limit):
            self.options = replace(self.options, max_boxes=max(self.options.max_boxes, MOST_CONFIDENT_BOXES))
        self.options = replace(self.options, score_threshold=threshold)

    def export_facts(self) -> dict[str, Any]:
        return limits_of(self.options) | {"best_threshold": self.best_threshold, "nms": self.suppresses}

    def line(self, prediction: Prediction) -> Line:
        boxes, scores, labels = unpadded(rows_at(prediction.found, 0))
        names = [self.class_names[label] for label in labels]
        return {"boxes": prediction.in_pixels(boxes), "scores": scores.tolist(), "labels": names}

    def table_rows(self, line: Line) -> list[dict[str, Any]]:
        return box_rows(line)

    def overlay(self, line: Line) -> Overlay:
        captions = [f"{label} {score:.0%}" for label, score in zip(line["labels"], line["scores"], strict=True)]
        classes = list(map(self.class_names.index, line["labels"]))
        return Overlay(boxes=line["boxes"], box_captions=captions, box_classes=classes)

    def marks(self, example: Rows, record: Rows | None = None) -> Marks:
        if record is not None:
            [image] = self._above_threshold({name: np.asarray(value)[None] for name, value in record.items()})
            return mistake_marks(image, self.class_names, regions=self.config.ignore_regions)
        valid = example["valid"] & ~example["ignored"]
        names = [self.class_names[label] for label in example["box_labels"][valid]]
        counts = ", ".join(f"{name}: {count}" for name, count in Counter(names).most_common()) or "no boxes"
        return Marks(counts, example["boxes"][valid].tolist(), true_labels=names, box_classes=self.class_names)

    def badness(self, records: Rows) -> np.ndarray:
        """Returns each image's count of missed and false boxes."""
        numbered = {"example": np.arange(len(records["num_boxes"]))} | records
        scores = (self._score(rows_at(numbered, [at]), above_threshold=True) for at in numbered["example"])
        return np.array([score.misses + score.false_positives for score in scores])

    def charts(self, records: Rows) -> dict[str, Any]:
        score, coco = self._kept_for_charts(records) or self._average_precisions(records)
        _, reached = np.unique(np.round(score.curve.recall * CURVE_POINTS), return_index=True)
        rows = sorted((item for item in coco["per_class"].items() if item[1]["boxes"]), key=lambda item: item[1]["map"])
        return {
            "precision_recall": np.column_stack([score.curve.recall, score.curve.precision])[reached].tolist(),
            **score_table("class", "COCO's average precision, the lowest first", dict(rows)),
            **confusion_chart(self._confusion(records), len(self.class_names), self._threshold),
        }

    def _chosen(self, boxes: tf.Tensor, scores: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns the detections among [batch, candidates, 4] boxes with a score for each class, or all of them."""
        if not self.suppresses:
            return {"boxes": boxes, "scores": ops.relu(scores)}
        if is_symbolic(boxes):
            return keras_nms.suppress(boxes, scores, **limits_of(self.options))
        return suppress(boxes, scores, **limits_of(self.options))._asdict()

    @property
    def _threshold(self) -> float:
        return USUAL_THRESHOLD if self.best_threshold is None else self.best_threshold

    def _thresholds(self, records: Rows) -> np.ndarray:
        return (records if "threshold" in records else self.decisions(records))["threshold"]

    def _score(self, records: Rows, *, above_threshold: bool = False) -> DetectionScore:
        lowest = self._thresholds(records)[:, None] if above_threshold else 0.0
        return detection_score(records, self._validation, lowest, regions=self.config.ignore_regions)

    def _above_threshold(self, records: Rows) -> list[ImageBoxes]:
        return found_and_true(records, self._validation, self._thresholds(records)[:, None])

    def _confusion(self, records: Rows) -> np.ndarray:
        images = self._above_threshold(records)
        return confusion_cells(images, len(self.class_names), regions=self.config.ignore_regions)

    def _average_precisions(self, records: Rows) -> tuple[DetectionScore, dict[str, Any]]:
        coco = coco_scores(records, self._validation, self.class_names, limited=self.config.coco_limit)
        return self._score(records), coco


def with_truth(found: Detections, targets: Example) -> Example:
    """Returns a detector's `records`: the boxes that it found, and the true ones."""
    truth = {f"true_{name}": targets[name] for name in ("boxes", "box_labels", "ignored", "valid")}
    return {**found._asdict(), **truth, "extent": targets["extent"]}
