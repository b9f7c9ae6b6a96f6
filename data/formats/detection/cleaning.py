"""Makes the boxes that were read fit for training, whatever their format."""

from dataclasses import replace

import numpy as np

from ...errors import refusal
from ...source import Source
from ...targets.boxes import Boxes
from ..parsed import with_findings

_FEW_BOXES = 2


def with_clean_boxes(source: Source, boxes: Boxes) -> Source:
    """Clips the boxes to their images, and drops and counts repeats and those with no area left."""
    corners = np.clip(boxes.corners, 0, 1).astype(np.float32)
    empty, repeated = (corners[:, 2:] <= corners[:, :2]).any(axis=1), _repeated(boxes)
    notes, problems = [], []

    def first_place(marked: np.ndarray) -> str:
        return source.where(int(boxes.owners()[marked.argmax()]))

    for marked, what in ((empty, "with no area in their image"), (repeated & ~empty, "that are written twice")):
        if marked.any():
            notes.append(f"dropped {marked.sum():,} boxes {what}, first in {first_place(marked)}")
    far_out = empty | (np.abs(boxes.corners - corners) > 0.1).any(axis=1)
    few = min(_FEW_BOXES, len(empty) / 2)
    if empty.sum() > max(few, len(empty) / 20) or far_out.sum() > max(_FEW_BOXES, len(empty) / 3):
        what = (
            f"{far_out.sum():,} of {len(empty):,} boxes are empty or reach far outside their image; check the order "
            "of their numbers (--box_format gives it for a table or COCO), and that the images were not resized"
        )
        problems.append(refusal("boxes", first_place(far_out), what))
    assert source.sizes is not None
    ends = corners[:, 2:] * source.sizes[boxes.owners()]
    if (specks := ~empty & (ends < 1.5).all(axis=1)).any():
        what = f"{specks.sum():,} boxes lie in their image's first pixel; write all in pixels, or all as fractions"
        problems.append(refusal("boxes", first_place(specks), what))
    clean = replace(boxes, corners=corners).keep(~(empty | repeated))
    return with_findings(replace(source, boxes=clean), notes, problems)


def _repeated(boxes: Boxes) -> np.ndarray:
    """Marks the boxes that equal an earlier one of their image."""
    rows = np.column_stack([boxes.owners(), boxes.corners, boxes.labels, boxes.ignored, boxes.crowd]).astype(np.float64)
    order = np.lexsort(rows.T)
    repeated = np.zeros(len(rows), bool)
    repeated[order[1:]] = (rows[order[1:]] == rows[order[:-1]]).all(axis=1)
    return repeated


def around_turned(corners: np.ndarray, degrees: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Returns the upright boxes around these, once each is turned about its centre. `sizes` are their images'."""
    centres, sides = (corners[:, :2] + corners[:, 2:]) / 2, (corners[:, 2:] - corners[:, :2]) * sizes
    cos, sin = (np.abs(function(np.radians(degrees)))[:, None] for function in (np.cos, np.sin))
    halves = (cos * sides + sin * sides[:, ::-1]) / sizes / 2
    return np.where(degrees[:, None] == 0, corners, np.hstack([centres - halves, centres + halves]))
