"""Scores for tags, as scikit-learn defines them, and the thresholds that give the best F1.

`tags` is bool [examples, tags], and `probabilities` has the same shape.
"""

from typing import Any

import numpy as np

USUAL_THRESHOLD = 0.5
LEAST_EXAMPLES = 5  # Of a tag, for it to get a threshold of its own. Fewer would only be learned by heart.


def tag_scores(
    tags: np.ndarray, probabilities: np.ndarray, thresholds: np.ndarray, found: np.ndarray
) -> dict[str, Any]:
    """The means, and under `per_class` a row for each tag. A share of nothing is 0, and is left out of the means.

    `found` marks the tags that were predicted. `thresholds` are only listed.
    """
    right, taken, examples = (marks.sum(0) for marks in (found & tags, found, tags))
    columns = {
        "precision": right / np.maximum(taken, 1),
        "recall": right / np.maximum(examples, 1),
        "f1": 2 * right / np.maximum(taken + examples, 1),
        "ap": np.array([average_precision(*pair) for pair in zip(tags.T, probabilities.T, strict=True)]),
        "threshold": thresholds,
        "examples": examples,
    }
    return {
        "map": float(columns["ap"].sum() / max(1, np.count_nonzero(examples))),
        "micro_f1": float(2 * right.sum() / max(1, taken.sum() + examples.sum())),
        "macro_f1": float(columns["f1"].sum() / max(1, np.count_nonzero(taken + examples))),
        "per_class": [{key: column[tag].item() for key, column in columns.items()} for tag in range(tags.shape[1])],
    }


def average_precision(positive: np.ndarray, scores: np.ndarray) -> float:
    """Of one tag: the precision at each score, weighted by the recall that it adds."""
    _, right, taken = _cuts(positive, scores)
    return float(np.sum(np.diff(right, prepend=0) * right / taken) / max(1, right[-1]))


def precision_by_recall(tags: np.ndarray, probabilities: np.ndarray, points: int = 200) -> list[list[float]]:
    """Rows of recall and precision, over all tags together."""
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
    """Each distinct score from the highest down, with the positives and all the examples that reach it."""
    order = np.argsort(-scores)
    lasts = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    return scores[order[lasts]], np.cumsum(positive[order])[lasts], lasts + 1
