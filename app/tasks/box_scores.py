"""The scores of a detector's records: average precision, and COCO's metrics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.source import Source
from ..models.detection.average_precision import DetectionScore, score_detections
from ..models.detection.coco_metrics import SIZES, Annotated, Found, coco_metrics
from .presentation import Rows

BY_SIZE = tuple(f"map_{size}" for size in SIZES)
COCO_METRICS = ("map", "map50", "map75", *BY_SIZE)


def detection_score(records: Rows, val: Source | None, lowest: np.ndarray | float, *, regions: bool) -> DetectionScore:
    """Of the detections that score at least `lowest`, which may be a column with a number for each image."""
    kept = (np.arange(records["scores"].shape[1]) < records["num_boxes"][:, None]) & (records["scores"] >= lowest)
    found = [[records[name][row][mask] for name in ("boxes", "scores", "labels")] for row, mask in enumerate(kept)]
    return score_detections(found, [_truth(records, row, val) for row in range(len(kept))], regions=regions)


def _truth(records: Rows, row: int, val: Source | None) -> tuple[np.ndarray, ...]:
    """An image's boxes, labels and marks. A record holds only a sample of a crowd's, so those come from the data."""
    valid = records["true_valid"][row]
    if valid.all() and val and val.boxes and "extent" in records:
        own = val.boxes.rows(int(records["example"][row]) if "example" in records else row)
        if own.stop - own.start > len(valid):
            boxes = np.clip(val.boxes.corners[own], 0, 1) * np.tile(records["extent"][row], 2)
            return boxes, val.boxes.labels[own], val.boxes.ignored[own]
    return tuple(records[f"true_{key}"][row][valid] for key in ("boxes", "box_labels", "ignored"))


def coco_scores(records: Rows, val: Source | None, class_names: Sequence[str], *, limited: bool) -> dict[str, Any]:
    """In the pixels that `val`, which the records are of, was annotated in. Without those, no object has a size.

    Every ignored box counts as a crowd.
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
        boxes, labels, scores = (records[key][image][: records["num_boxes"][image]] for key in Found._fields)
        found.append(Found(boxes * scale, labels, scores))
        boxes, labels, ignored = true[image]
        stated = val.boxes.areas[val.boxes.rows(image)] if val and val.boxes else np.zeros(0)
        # Rounding undoes float32's error, which could move a box of 32×32 pixels over the edge of its size.
        boxes = np.round(boxes * scale, 3) if val else boxes
        truths.append(Annotated(boxes, labels, ignored, stated if len(stated) == len(boxes) else np.zeros(len(boxes))))
    scores = coco_metrics(found, truths, len(class_names), limited=limited)
    by_name = dict(zip(class_names, scores["per_class"], strict=True))
    return scores | dict.fromkeys(() if val else BY_SIZE) | {"per_class": by_name}
