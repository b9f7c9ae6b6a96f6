"""COCO's average precision, by faster-coco-eval, which gives pycocotools' numbers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

AT_50, AT_75 = 0, 5  # Among the ten thresholds of IoU.
SIZES = ("small", "medium", "large")
MOST_DETECTIONS = 100  # For each image and class.


class Annotated(NamedTuple):
    """One image's boxes, as (ymin, xmin, ymax, xmax) in its pixels."""

    boxes: np.ndarray
    labels: np.ndarray
    crowd: np.ndarray
    areas: np.ndarray  # What sorts them into small, medium and large; 0 for the box's own.


class Found(NamedTuple):
    """One image's detections, with boxes as in `Annotated`."""

    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray


def coco_metrics(
    found: Sequence[Found], truths: Sequence[Annotated], classes: int, *, limited: bool = True
) -> dict[str, Any]:
    """Returns `map`, `map50`, `map75`, `map_SIZE`, and `per_class` as a list. A mean over no true boxes is None.

    Unless `limited`, all detections count where some image has more objects of a class than COCO's limit allows.
    """
    true = [
        _entry(image, box, label, area) | {"iscrowd": int(crowd)}
        for image, truth in enumerate(truths)
        for box, label, crowd, area in zip(*(column.tolist() for column in truth), strict=True)
    ]
    detected = [
        _entry(image, box, label) | {"score": score}
        for image, rows in enumerate(found)
        for box, label, score in zip(*(column.tolist() for column in rows), strict=True)
    ]
    data_sets = (_data_set(entries, len(truths), classes) for entries in (true, detected))
    scorer = COCOeval_faster(*data_sets, "bbox", print_function=lambda *_: None)
    crowded = not limited and any((np.bincount(one.labels[~one.crowd]) > MOST_DETECTIONS).any() for one in truths)
    scorer.params.maxDets = [
        max(MOST_DETECTIONS, *(len(rows.scores) for rows in found)) if crowded else MOST_DETECTIONS
    ]
    scorer.evaluate()
    scorer.accumulate()
    precision = scorer.eval["precision"][..., 0]  # By IoU, recall, class and size; -1 without true boxes.
    counts = np.bincount([entry["category_id"] for entry in true if not entry["iscrowd"]], minlength=classes)
    return {
        **_means(precision[..., 0]),
        **{f"map_{size}": _mean(precision[..., at]) for at, size in enumerate(SIZES, 1)},
        "per_class": [_means(precision[:, :, label, 0]) | {"boxes": int(counts[label])} for label in range(classes)],
    }


def _entry(image: int, box: list[float], label: int, area: float = 0.0) -> dict[str, Any]:
    top, left, bottom, right = box
    sides = [right - left, bottom - top]
    return {"image_id": image, "category_id": label, "bbox": [left, top, *sides], "area": area or sides[0] * sides[1]}


def _data_set(entries: list[dict[str, Any]], images: int, classes: int) -> COCO:
    data_set = COCO()
    data_set.dataset = {
        "images": [{"id": image} for image in range(images)],
        "categories": [{"id": label} for label in range(classes)],
        "annotations": [entry | {"id": number} for number, entry in enumerate(entries, 1)],  # 0 would mean no match.
    }
    data_set.createIndex()
    return data_set


def _means(precision: np.ndarray) -> dict[str, float | None]:
    return {"map": _mean(precision), "map50": _mean(precision[AT_50]), "map75": _mean(precision[AT_75])}


def _mean(precision: np.ndarray) -> float | None:
    return float(precision[precision >= 0].mean()) if (precision >= 0).any() else None
