"""The scores of masks, all from one confusion matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np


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
