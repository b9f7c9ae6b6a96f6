"""Scores for tags, as scikit-learn defines them, and the thresholds that give the best F1.

`tags` is bool [examples, tags], and `probabilities` has the same shape.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..class_scores import ClassScores
from .presentation import by_name
from .serving.hooks import USUAL_THRESHOLD

LEAST_EXAMPLES = 5  # Of a tag, for it to get a threshold of its own. Fewer would only be learned by heart.


def tag_scores(
    names: Sequence[str], tags: np.ndarray, probabilities: np.ndarray, thresholds: np.ndarray, found: np.ndarray
) -> dict[str, Any]:
    """Returns the means over the tags that occur, and under `per_class` a row for each tag.

    `found` marks the tags that were predicted. `thresholds` are only listed.
    """
    right, taken, examples = (marks.sum(0) for marks in (found & tags, found, tags))
    scores = ClassScores.of(right, taken, examples)
    ap = np.array([average_precision(*pair) for pair in zip(tags.T, probabilities.T, strict=True)])
    columns = {"precision": scores.precision, "recall": scores.recall, "f1": scores.f1, "ap": ap}
    return {
        "map": float(ap.sum() / max(1, np.count_nonzero(examples))),
        "micro_f1": float(2 * right.sum() / max(1, taken.sum() + examples.sum())),
        "macro_f1": scores.macro_f1,
        "per_class": by_name(names, columns | {"threshold": thresholds, "examples": examples}),
    }


def average_precision(positive: np.ndarray, scores: np.ndarray) -> float:
    """Returns the sum of one tag's precision at each score, weighted by the recall that it adds."""
    _, right, taken = _cuts(positive, scores)
    return float(np.sum(np.diff(right, prepend=0) * right / taken) / max(1, right[-1]))


def precision_by_recall(tags: np.ndarray, probabilities: np.ndarray, points: int = 200) -> list[list[float]]:
    """Returns rows of recall and precision, over all tags together."""
    _, right, taken = _cuts(tags.ravel(), probabilities.ravel())
    if not right[-1]:
        return []
    shown = np.unique(np.searchsorted(right, np.linspace(1, right[-1], points)))
    return [[float(right[cut] / right[-1]), float(right[cut] / taken[cut])] for cut in shown]


def best_thresholds(tags: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    return np.array([_best_threshold(*pair) for pair in zip(tags.T, probabilities.T, strict=True)], np.float32)


def _best_threshold(positive: np.ndarray, scores: np.ndarray) -> float:
    if positive.sum() < LEAST_EXAMPLES or np.isnan(scores).any():
        return USUAL_THRESHOLD
    levels, right, taken = _cuts(positive, scores)
    f1 = 2 * right / (taken + right[-1])
    best, usual = int(f1.argmax()), np.count_nonzero(levels >= USUAL_THRESHOLD) - 1
    if usual >= 0 and f1[usual] == f1[best]:
        return USUAL_THRESHOLD
    # Halfway to the next score, so that an export's rounding moves no example across it.
    below = np.append(levels, np.float32(0))[best + 1]
    return float(min(levels[best], max((levels[best] + below) / 2, np.nextafter(below, np.float32(1)))))


def _cuts(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each distinct score from the highest down, with the positives and all the examples that reach it."""
    order = np.argsort(-scores)
    lasts = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    return scores[order[lasts]], np.cumsum(positive[order])[lasts], lasts + 1
