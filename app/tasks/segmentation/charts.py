"""How segmentation is shown: on `check`'s sheet and in the report."""

from typing import Any

import numpy as np

from ..base import Task
from ..drawing import mask_colours
from ..presentation import Marks, Rows, score_table


class MaskCharts(Task):
    """The hooks of segmentation that show masks and their scores."""

    def marks(self, example: Rows, record: Rows | None = None) -> Marks:
        truth = Marks("", mask=example["masks"], mask_classes=self.class_names)
        if record is None:
            return truth
        return truth._replace(caption=f"{record['wrong']:.1%} of the pixels are wrong", found_mask=record["found"])

    def badness(self, records: Rows) -> np.ndarray:
        return records["wrong"]

    def charts(self, records: Rows) -> dict[str, Any]:
        rows = self._kept_for_charts(records)
        table = score_table("class", "the lowest IoU first", dict(sorted(rows.items(), key=lambda row: row[1]["iou"])))
        return {**table, "colours": mask_colours(len(self.classes)).tolist()}
