"""COCO's metrics of a detector's records."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.source import Source
from ..models.detection.coco_metrics import SIZES, Annotated, Found, coco_metrics
from .presentation import Rows

BY_SIZE = tuple(f"map_{size}" for size in SIZES)
COCO_METRICS = ("map", "map50", "map75", *BY_SIZE)


def coco_scores(records: Rows, val: Source | None, class_names: Sequence[str]) -> dict[str, Any]:
    """In the pixels that `val`, which the records are of, was annotated in. Without those, no object has a size.

    Every ignored box counts as a crowd.
    """
    count = len(records["num_boxes"])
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
        valid = records["true_valid"][image]
        boxes, labels, ignored = (records[f"true_{key}"][image][valid] for key in ("boxes", "box_labels", "ignored"))
        stated = val.boxes.areas[val.boxes.rows(image)] if val and val.boxes else np.zeros(0)
        # Rounding undoes float32's error, which could move a box of 32×32 pixels over the edge of its size.
        boxes = np.round(boxes * scale, 3) if val else boxes
        truths.append(Annotated(boxes, labels, ignored, stated if len(stated) == len(boxes) else np.zeros(len(boxes))))
    scores = coco_metrics(found, truths, len(class_names))
    by_name = dict(zip(class_names, scores["per_class"], strict=True))
    return scores | dict.fromkeys(() if val else BY_SIZE) | {"per_class": by_name}
