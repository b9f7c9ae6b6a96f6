"""The scores of masks, all from one confusion matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

WORST = 12  # As many as the report shows.


def confusion_of(truth: tf.Tensor, found: tf.Tensor, classes: int) -> tf.Tensor:
    """Counts the pixels of two int32 masks as [true, found]. Those whose truth is negative are left out. Traced."""
    pairs = tf.reshape(truth * classes + found, [-1])
    return tf.reshape(tf.math.unsorted_segment_sum(tf.ones_like(pairs), pairs, classes**2), [classes, classes])


class Tally:
    """What an evaluation keeps of its images: the sum of their confusion matrices, and the masks of the worst."""

    def __init__(self) -> None:
        self.confusion: Any = 0
        self._images = 0
        self._worst: list[tuple[float, int, np.ndarray]] = []

    def add(self, confusions: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Takes the next images' matrices and predicted masks, and returns each one's share of wrong pixels."""
        self.confusion += confusions.sum(0, dtype=np.int64)
        scored = confusions.sum((1, 2))
        wrong = (scored - np.trace(confusions, axis1=1, axis2=2)) / np.maximum(scored, 1)
        for share, mask in zip(wrong, masks, strict=True):
            self._worst = sorted([*self._worst, (-share, self._images, mask)])[:WORST]
            self._images += 1
        return wrong

    def found(self) -> np.ndarray:
        """Returns for each image its predicted mask if it is among the worst, and otherwise None."""
        masks = np.full(self._images, None, object)
        for _, image, mask in self._worst:
            masks[image] = mask
        return masks


def mask_scores(confusion: np.ndarray, class_names: Sequence[str]) -> dict[str, Any]:
    """Returns `miou`, `pixel_accuracy`, `dice` and `per_class`, from counts of pixels as [true, predicted].

    A class that is neither true nor predicted anywhere has no scores, and is left out of the means.
    """
    hits, true, predicted = np.diag(confusion), confusion.sum(1), confusion.sum(0)
    occurs = np.flatnonzero(true + predicted)
    hits, both = hits[occurs], (true + predicted)[occurs]
    iou, dice = hits / (both - hits), 2 * hits / both
    rows = zip(occurs.tolist(), iou.tolist(), dice.tolist(), strict=True)
    return {
        "miou": float(iou.sum() / max(1, len(occurs))),
        "pixel_accuracy": float(hits.sum() / max(1, true.sum())),
        "dice": float(dice.sum() / max(1, len(occurs))),
        "per_class": {class_names[at]: {"iou": i, "dice": d, "pixels": int(true[at])} for at, i, d in rows},
    }
