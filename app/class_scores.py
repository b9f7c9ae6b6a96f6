"""Precision, recall, F1 and AUC of classes or tags, as scikit-learn defines them. It needs NumPy alone."""

from typing import NamedTuple

import numpy as np


class ClassScores(NamedTuple):
    """Arrays with a value for each class. A share of nothing is 0."""

    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray
    examples: np.ndarray
    occurs: np.ndarray  # Whether any example is of the class, or was taken for it.

    @classmethod
    def of(cls, right: np.ndarray, taken: np.ndarray, examples: np.ndarray) -> "ClassScores":
        """Makes the scores from how often each class was rightly predicted, predicted at all, and true."""
        precision, recall, half_f1 = (right / np.maximum(total, 1) for total in (taken, examples, examples + taken))
        return cls(precision, recall, 2 * half_f1, examples.astype(np.int64), examples + taken > 0)

    @property
    def macro_f1(self) -> float:
        """The mean over the classes that occur."""
        return float(self.f1[self.occurs].mean()) if self.occurs.any() else 0.0


def class_scores(
    labels: np.ndarray, predicted: np.ndarray, classes: int, counts: np.ndarray | None = None
) -> ClassScores:
    """Scores pairs of a true and a predicted class. `counts` says how often each pair occurs, if not once."""
    counts = np.ones(len(labels)) if counts is None else counts
    examples, taken = (np.bincount(column, counts, classes) for column in (labels, predicted))
    return ClassScores.of(np.bincount(labels, counts * (labels == predicted), classes), taken, examples)


def macro_auc(labels: np.ndarray, probabilities: np.ndarray) -> float | None:
    """Returns the area under each class's ROC curve against the rest, averaged over the classes with examples.

    Of two classes, it is the second one's. Returns None if all examples are of one class.
    """
    present = np.unique(labels)
    if len(present) < 2:
        return None
    if np.isnan(probabilities).any():
        return float("nan")
    scored = present[1:] if probabilities.shape[1] == 2 else present
    return float(np.mean([_auc(probabilities[:, label], labels == label) for label in scored]))


def _auc(scores: np.ndarray, positive: np.ndarray) -> float:
    """Returns the share of pairs of a positive and a negative in which the positive is higher. A tie counts half."""
    positives, negatives = np.sort(scores[positive]), np.sort(scores[~positive])
    below, up_to = np.searchsorted(negatives, positives, "left"), np.searchsorted(negatives, positives, "right")
    return float((below + up_to).sum() / (2 * len(positives) * len(negatives)))
