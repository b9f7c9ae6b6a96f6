"""How segmentation is shown: on `check`'s sheet and in the report."""

from typing import Any

import numpy as np

from ..base import Task
from ..presentation import Marks, Rows, score_table
from .scores import mask_scores


class MaskCharts(Task):
    """The hooks of segmentation that show masks and their scores."""

    def marks(self, example: Rows, record: Rows | None = None) -> Marks:
        caption = "" if record is None else f"{record['wrong']:.1%} of the pixels are wrong"
        return Marks(caption, mask=example["masks"], mask_classes=self.class_names)

    def badness(self, records: Rows) -> np.ndarray:
        return records["wrong"]

    def charts(self, records: Rows) -> dict[str, Any]:
        rows = mask_scores(records["confusion"][0], self.class_names)["per_class"]
        return score_table("class", "the lowest IoU first", dict(sorted(rows.items(), key=lambda row: row[1]["iou"])))
