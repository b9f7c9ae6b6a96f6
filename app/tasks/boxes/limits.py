"""How many boxes a detector's fixed shapes hold. They follow the data, but one crowded image does not set them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.source import Source
from ...errors import UsageError

SPARE = 1.5  # False boxes take places too, and new images may have more objects.
# Up to these counts an image always gets room for all its boxes: as targets, and as detections.
ALWAYS_PADDED, ALWAYS_FOUND = 256, 1000
TIMES_THE_MEAN = 4
MOST_BOXES, MOST_CONFIDENT_BOXES = 100_000, 10_000


@dataclass(frozen=True)
class Limits:
    """The keys of `--task_option` that every detector has."""

    score_threshold: float = 0.05  # Boxes that score less are dropped.
    iou_threshold: float = 0.5  # NMS drops a box that overlaps a better one by more.
    max_boxes: int = 200  # For each image. A new run raises it if the data needs more.

    def __post_init__(self) -> None:
        if not (0 <= self.score_threshold <= 1 and 0 <= self.iou_threshold <= 1):
            raise UsageError("score_threshold and iou_threshold must be from 0 to 1.")
        if not 0 < self.max_boxes <= MOST_BOXES:
            raise UsageError(f"max_boxes must be from 1 to {MOST_BOXES:,}.")


def limits_of(options: Any) -> dict[str, Any]:
    """Returns those of a detector's options that NMS takes."""
    return {name: getattr(options, name) for name in ("score_threshold", "iou_threshold", "max_boxes")}


def box_counts(source: Source, *, real: bool = False) -> np.ndarray:
    """Returns each example's number of boxes; if `real`, without the ignored ones."""
    assert source.boxes is not None
    return np.diff((source.boxes.keep(~source.boxes.ignored) if real else source.boxes).offsets)


def padded_length(counts: np.ndarray) -> int:
    """Returns the length of each example's targets. The loss takes a sample of an image that has more."""
    return max(1, min(int(counts.max()), max(ALWAYS_PADDED, _usual_most(counts))))


def max_boxes_for(counts: np.ndarray) -> int:
    """Returns how many detections to allow an image, rounded up to hundreds."""
    most = min(int(counts.max()), max(ALWAYS_FOUND, _usual_most(counts)))
    return 100 * math.ceil(SPARE * most / 100)


def _usual_most(counts: np.ndarray) -> int:
    """Returns a count that is enough for 99 images in 100."""
    return int(max(TIMES_THE_MEAN * counts.mean(), np.quantile(counts, 0.99, method="lower")))
