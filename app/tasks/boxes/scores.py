"""A detector's average precision and COCO's metrics, and the difference between two sets of detections."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...data.source import Source
from ...models.detection.average_precision import DetectionScore, score_detections
from ...models.detection.coco_metrics import SIZES, Annotated, Found, coco_metrics
from ..presentation import Rows, rows_at

BY_SIZE = tuple(f"map_{size}" for size in SIZES)
COCO_METRICS = ("map", "map50", "map75", *BY_SIZE)
TIED_SCORES = 1e-6
ImageBoxes = tuple[Sequence[np.ndarray], Sequence[np.ndarray]]  # What was found, and the truth.


def detection_score(records: Rows, val: Source | None, lowest: np.ndarray | float, *, regions: bool) -> DetectionScore:
    """Scores the detections that reach `lowest`, which may be a column with a number for each image."""
    found, truths = zip(*found_and_true(records, val, lowest), strict=True)
    return score_detections(found, truths, regions=regions)


def found_and_true(records: Rows, val: Source | None, lowest: np.ndarray | float) -> list[ImageBoxes]:
    """Returns each image's (boxes, scores, labels) that reach `lowest`, and its true (boxes, labels, ignored)."""
    kept = (np.arange(records["scores"].shape[1]) < records["num_boxes"][:, None]) & (records["scores"] >= lowest)
    found = [[records[name][row][mask] for name in ("boxes", "scores", "labels")] for row, mask in enumerate(kept)]
    return [(own, _truth(records, row, val)) for row, own in enumerate(found)]


def _truth(records: Rows, row: int, val: Source | None) -> tuple[np.ndarray, ...]:
    """Returns an image's true boxes, labels and `ignored` marks: from the data, if its record has only a sample."""
    valid = records["true_valid"][row]
    if valid.all() and val and val.boxes and "extent" in records:
        own = val.boxes.rows(int(records["example"][row]) if "example" in records else row)
        if own.stop - own.start > len(valid):
            boxes = np.clip(val.boxes.corners[own], 0, 1) * np.tile(records["extent"][row], 2)
            return boxes, val.boxes.labels[own], val.boxes.ignored[own]
    return tuple(records[f"true_{key}"][row][valid] for key in ("boxes", "box_labels", "ignored"))


def coco_scores(records: Rows, val: Source | None, class_names: Sequence[str], *, limited: bool) -> dict[str, Any]:
    """Returns COCO's metrics of the records of `val`, in the pixels that it was annotated in.

    Without those pixels, no object has a size. Every ignored box counts as a crowd.
    """
    count = len(records["num_boxes"])
    true = [_truth(records, row, val) for row in range(count)]
    val = val if val and len(val) == count else None
    # Of equal scores, pycocotools ranks first that of the image with the lower id.
    order = range(count) if val is None or val.id_ranks is None else np.argsort(val.id_ranks).tolist()
    if val and val.sizes is not None and "extent" in records:
        scales = (val.sizes if val.annotated_sizes is None else val.annotated_sizes) / records["extent"]
    else:
        val, scales = None, np.ones((count, 2))
    found, truths = [], []
    for image in order:
        scale = np.tile(scales[image], 2)
        boxes, scores, labels = unpadded(rows_at(records, image))
        found.append(Found(boxes * scale, labels, scores))
        boxes, labels, ignored = true[image]
        stated = val.boxes.areas[val.boxes.rows(image)] if val and val.boxes else np.zeros(0)
        # Rounding undoes float32's error, which could move a box of 32×32 pixels over the edge of its size.
        boxes = np.round(boxes * scale, 3) if val else boxes
        truths.append(Annotated(boxes, labels, ignored, stated if len(stated) == len(boxes) else np.zeros(len(boxes))))
    metrics = coco_metrics(found, truths, len(class_names), limited=limited)
    by_name = dict(zip(class_names, metrics["per_class"], strict=True))
    return metrics | dict.fromkeys(() if val else BY_SIZE) | {"per_class": by_name}


def unpadded(found: Rows) -> tuple[np.ndarray, ...]:
    """Returns one image's boxes, scores and labels, without the padding."""
    return tuple(found[name][: found["num_boxes"]] for name in ("boxes", "scores", "labels"))


def box_difference(expected: Rows, actual: Rows, threshold: float) -> float:
    """Returns the median box's gap, weighted by score: rounding can tip a threshold, or change which box wins."""
    gaps, weights = np.concatenate([_gaps(expected, actual, threshold), _gaps(actual, expected, threshold)], 1)
    if not np.isfinite(actual["boxes"].sum() + actual["scores"].sum()):
        return np.nan
    return float(np.quantile(gaps, 0.5, weights=weights + TIED_SCORES, method="inverted_cdf")) if len(gaps) else 0.0


def _gaps(found: Rows, other: Rows, threshold: float) -> np.ndarray:
    """Returns two rows: how far each box is from the nearest of the others, and its score above the threshold."""
    (boxes, scores, labels), (other_boxes, other_scores, other_labels) = unpadded(found), unpadded(other)
    moved = np.abs(boxes[:, None] - other_boxes).max(-1) + (labels[:, None] != other_labels)
    # Over a flat area scores tie, and runtimes break ties as they please.
    moved[(np.abs(scores[:, None] - scores) < TIED_SCORES).sum(1) > 1] = 0
    margins = np.maximum(scores - threshold, 0)
    nearest = np.maximum(moved, np.abs(scores[:, None] - other_scores)).min(1, initial=1)
    return np.stack([np.minimum(nearest, margins), margins])
