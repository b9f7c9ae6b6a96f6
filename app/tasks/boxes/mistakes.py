"""A detector's mistakes as `evaluate` and the report give them: a confusion matrix, and marks on the worst images."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...models.detection.confusion import IGNORED, NOTHING, match, missed
from ..box_drawing import class_colour
from ..classification import MOST_CLASSES_IN_A_MATRIX
from ..presentation import Judged, Marks
from .scores import ImageBoxes

VERDICTS = RIGHT, CONFUSED, MISSED, FALSE = "right", "of the wrong class", "missed", "false"


def confusion_matrix(cells: np.ndarray, classes: int) -> list[list[int]] | None:
    """Returns the counts as [true][found]. The last column has the misses, and the last row the false alarms."""
    if classes > MOST_CLASSES_IN_A_MATRIX:
        return None
    matrix = np.zeros((classes + 1, classes + 1), np.int64)
    matrix[cells[:, 0], cells[:, 1]] = cells[:, 2]
    return matrix.tolist()


def confusion_chart(cells: np.ndarray, classes: int, threshold: float) -> dict[str, Any]:
    colours = [list(class_colour(label)) for label in range(classes)]
    return {"box_confusion": {"cells": cells.tolist(), "threshold": threshold, "colours": colours}}


def mistake_marks(image: ImageBoxes, names: Sequence[str], *, regions: bool) -> Marks:
    """Returns an image's detections and its missed boxes, judged as the confusion matrix judges them."""
    found, (true_boxes, true_labels, ignored) = image
    taken = match(*image, regions=regions, across_classes=True)
    judged = []
    for box, score, label, row in zip(*(column.tolist() for column in (*found, taken)), strict=True):
        said = f"{names[label]} {score:.0%}"
        if row == NOTHING:
            judged.append((FALSE, Judged(box, label, f"false {said}")))
        elif row != IGNORED and true_labels[row] != label:
            judged.append((CONFUSED, Judged(box, label, f"{names[true_labels[row]]} as {said}")))
        elif row != IGNORED:
            judged.append((RIGHT, Judged(box, label)))
    for row in missed(taken, ignored):
        label = int(true_labels[row])
        judged.append((MISSED, Judged(true_boxes[row].tolist(), label, f"missed {names[label]}", is_missed=True)))
    counts = Counter(verdict for verdict, _ in judged)
    caption = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict])
    return Marks(caption, judged=sorted((box for _, box in judged), key=lambda box: not box.mistake))
