"""How many boxes a detector's fixed shapes hold. They follow the data, but one crowded image does not set them."""

import math

import numpy as np

from ..data.source import Source

USUAL_MAX_BOXES, SPARE = 200, 1.5  # False boxes take places too, and new images may have more objects.
# Up to these counts an image always gets room for all its boxes: as targets, and as detections.
ALWAYS_PADDED, ALWAYS_FOUND = 256, 1000
TIMES_THE_MEAN = 4


def box_counts(source: Source, *, real: bool = False) -> np.ndarray:
    """Of each example; if `real`, without the ignored ones."""
    assert source.boxes is not None
    return np.diff((source.boxes.keep(~source.boxes.ignored) if real else source.boxes).offsets)


def padded_length(counts: np.ndarray) -> int:
    """The length of each example's targets. The loss takes a sample of an image that has more."""
    return max(1, min(int(counts.max()), max(ALWAYS_PADDED, _usual_most(counts))))


def max_boxes_for(counts: np.ndarray) -> int:
    """The detections to allow an image, in hundreds."""
    most = min(int(counts.max()), max(ALWAYS_FOUND, _usual_most(counts)))
    return 100 * math.ceil(SPARE * most / 100)


def _usual_most(counts: np.ndarray) -> int:
    """Enough for 99 images in 100."""
    return int(max(TIMES_THE_MEAN * counts.mean(), np.quantile(counts, 0.99, method="lower")))
