"""Average precision of detections, without interpolation, and the best operating point."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

MATCH_IOU = 0.5


class Curve(NamedTuple):
    """Precision and recall of keeping the detections that score at least each threshold, highest first."""

    precision: np.ndarray
    recall: np.ndarray
    threshold: np.ndarray


@dataclass(frozen=True)
class DetectionScore:
    """The average precision, and the point of `curve`, all classes together, where P·R·(1 − |P − R|) peaks.

    With no detections or no truths, all figures are 0.
    """

    ap50: float  # The mean of `class_ap50`.
    precision: float
    recall: float
    threshold: float
    curve: Curve
    class_ap50: dict[int, float]  # Only the classes that have truths.
    false_positives: int = 0
    misses: int = 0
    hits: int = 0


def score_detections(
    detections: Sequence[Sequence[ArrayLike]], truths: Sequence[Sequence[ArrayLike]], *, regions: bool = True
) -> DetectionScore:
    """Scores (boxes, scores, labels) against (boxes, labels, ignored). Each is for one image, without padding.

    Detections are matched as pycocotools matches them, with each ignored box as a crowd. Best first, each takes the
    free box of its class that it overlaps most, at IoU ≥ 0.5. Failing that, one that lies half or more inside an
    ignored box of its class counts neither way.

    Without `regions`, they are matched as in Pascal VOC: only the box of most overlap is tried, be it taken or ignored.
    """
    judged = [_judge(found, truth, regions) for found, truth in zip(detections, truths, strict=True)]
    scores, labels, correct, wanted = (np.concatenate([[], *(image[i] for image in judged)]) for i in range(4))
    order = np.argsort(-scores, kind="stable")
    scores, labels, correct = scores[order], labels[order], correct[order]

    class_ap = {
        int(label): _average_precision(correct[labels == label], count)
        for label, count in zip(*np.unique(wanted, return_counts=True), strict=True)
    }
    curve = _curve(scores, correct, len(wanted))
    precision = recall = threshold = 0.0
    if len(scores) and len(wanted):
        best = np.argmax(curve.precision * curve.recall * (1 - np.abs(curve.precision - curve.recall)))
        precision, recall, threshold = (float(values[best]) for values in curve)
    mean_ap = sum(class_ap.values()) / max(1, len(class_ap))
    hits = int(correct.sum())
    return DetectionScore(
        mean_ap, precision, recall, threshold, curve, class_ap, len(scores) - hits, len(wanted) - hits, hits
    )


def _judge(found: Sequence[ArrayLike], truth: Sequence[ArrayLike], regions: bool) -> tuple[np.ndarray, ...]:
    """Matches one image. Returns the scores, labels and hits of the detections that count, and the true labels."""
    order = np.argsort(-np.asarray(found[1], float), kind="stable")
    boxes, scores, labels = (np.asarray(field, float)[order] for field in found)
    true_boxes, true_labels, ignored = np.asarray(truth[0], float), np.asarray(truth[1]), np.asarray(truth[2], bool)
    correct, counts = np.zeros(len(scores)), np.ones(len(scores), bool)
    if len(scores) and len(true_labels):
        shared = _intersections(boxes, true_boxes) * (labels[:, None] == true_labels)
        areas, true_areas = _areas(boxes)[:, None], _areas(true_boxes)
        overlap = shared / np.maximum(areas + true_areas - shared, 1e-20)
        if regions:
            correct = _take_free_boxes(overlap * ~ignored)
            counts = (correct > 0) | ~(shared[:, ignored] / np.maximum(areas, 1e-20) >= MATCH_IOU).any(axis=1)
        else:
            nearest, hits = overlap.argmax(axis=1), np.flatnonzero(overlap.max(axis=1) >= MATCH_IOU)
            correct[hits[np.unique(nearest[hits], return_index=True)[1]]] = 1
            counts[hits] = ~ignored[nearest[hits]]
    return scores[counts], labels[counts], correct[counts], true_labels[~ignored]


def _take_free_boxes(overlap: np.ndarray) -> np.ndarray:
    """Returns 1 for each detection that gets a box. Of equal overlaps the last wins, as in pycocotools."""
    correct, free = np.zeros(len(overlap)), overlap[:, ::-1].copy()
    for detection in np.flatnonzero(overlap.max(axis=1) >= MATCH_IOU):
        if free[detection, box := free[detection].argmax()] >= MATCH_IOU:
            correct[detection], free[:, box] = 1, 0
    return correct


def _intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    low, high = np.maximum(first[:, None, :2], second[:, :2]), np.minimum(first[:, None, 2:], second[:, 2:])
    return np.maximum(high - low, 0).prod(axis=-1)


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=-1)


def _average_precision(correct: np.ndarray, num_truths: int) -> float:
    precision = np.cumsum(correct) / np.arange(1, len(correct) + 1)
    return float(precision @ correct / num_truths)


def _curve(scores: np.ndarray, correct: np.ndarray, num_truths: int) -> Curve:
    ends = np.flatnonzero(np.diff(scores, append=-np.inf))  # No threshold can part equal scores.
    true_positives = np.cumsum(correct)[ends]
    return Curve(true_positives / (ends + 1), true_positives / max(1, num_truths), scores[ends])
