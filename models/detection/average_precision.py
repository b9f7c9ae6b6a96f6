"""Average precision of detections, without interpolation, and the best operating point."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .confusion import IGNORED, match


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

    Detections are matched by `match`, which `regions` is passed to.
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
    taken = match(found, truth, regions=regions)
    scores, labels = (np.asarray(field, float)[taken != IGNORED] for field in found[1:])
    return scores, labels, taken[taken != IGNORED] >= 0, np.asarray(truth[1])[~np.asarray(truth[2], bool)]


def _average_precision(correct: np.ndarray, num_truths: int) -> float:
    precision = np.cumsum(correct) / np.arange(1, len(correct) + 1)
    return float(precision @ correct / num_truths)


def _curve(scores: np.ndarray, correct: np.ndarray, num_truths: int) -> Curve:
    ends = np.flatnonzero(np.diff(scores, append=-np.inf))  # No threshold can part equal scores.
    true_positives = np.cumsum(correct)[ends]
    return Curve(true_positives / (ends + 1), true_positives / max(1, num_truths), scores[ends])
