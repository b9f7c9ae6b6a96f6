"""Pairs detections with true boxes, and counts the pairs in a confusion matrix with misses and false alarms."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

MATCH_IOU = 0.5
NOTHING, IGNORED = -1, -2  # What a detection may be matched with, in place of a true box.


def match(
    found: Sequence[ArrayLike], truth: Sequence[ArrayLike], *, regions: bool = True, across_classes: bool = False
) -> np.ndarray:
    """Returns for each of an image's (boxes, scores, labels) a row of its (boxes, labels, ignored), or a code above.

    Best first, each detection takes the free box of its class that it overlaps most, at IoU ≥ 0.5, as in pycocotools.
    Failing that, one that lies half or more inside an ignored box of its class is `IGNORED`. Without `regions`, only
    the box of most overlap is tried, be it taken or ignored, as in Pascal VOC.

    With `across_classes`, the detections that are left then take the boxes of other classes that are left.
    """
    order = np.argsort(-np.asarray(found[1], float), kind="stable")
    boxes, labels = np.asarray(found[0], float)[order], np.asarray(found[2])[order]
    true_boxes, true_labels, ignored = np.asarray(truth[0], float), np.asarray(truth[1]), np.asarray(truth[2], bool)
    taken = np.full(len(order), NOTHING)
    if not (len(order) and len(true_labels)):
        return taken
    shared, areas, same = _intersections(boxes, true_boxes), _areas(boxes)[:, None], labels[:, None] == true_labels
    overlap = shared / np.maximum(areas + _areas(true_boxes) - shared, 1e-20)
    if regions:
        taken = _take_free_boxes(overlap * (same & ~ignored))
        is_inside = ((shared * same)[:, ignored] / np.maximum(areas, 1e-20) >= MATCH_IOU).any(axis=1)
        taken[is_inside & (taken == NOTHING)] = IGNORED
    else:
        nearest, hits = (overlap * same).argmax(axis=1), np.flatnonzero((overlap * same).max(axis=1) >= MATCH_IOU)
        firsts = hits[np.unique(nearest[hits], return_index=True)[1]]
        taken[firsts] = nearest[firsts]
        taken[hits[ignored[nearest[hits]]]] = IGNORED
    if across_classes:
        left, free = taken == NOTHING, ~ignored & ~np.isin(np.arange(len(ignored)), taken)
        taken[left] = _take_free_boxes((overlap * (free & ~same))[left])
    return taken[np.argsort(order)]


def missed(taken: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    """Returns the rows of the true boxes that count, and that `match` gave to no detection."""
    return np.setdiff1d(np.flatnonzero(~ignored), taken)


def confusion_cells(
    images: Iterable[tuple[Sequence[np.ndarray], Sequence[np.ndarray]]], classes: int, *, regions: bool = True
) -> np.ndarray:
    """Returns rows of true class, found class and count, from each image's detections and truth, as for `match`.

    The class `classes` stands for nothing: as the found class it counts misses, and as the true one false alarms.
    """
    pairs = [np.zeros((0, 2), np.int64)]
    for found, truth in images:
        taken = match(found, truth, regions=regions, across_classes=True)
        true_labels, counts = np.append(truth[1], classes), taken != IGNORED  # `NOTHING` picks the last.
        pairs.append(np.column_stack([true_labels[taken[counts]], found[2][counts]]))
        pairs.append(np.column_stack(np.broadcast_arrays(true_labels[missed(taken, truth[2])], classes)))
    return np.column_stack(np.unique(np.concatenate(pairs).astype(np.int64), axis=0, return_counts=True))


def _take_free_boxes(overlap: np.ndarray) -> np.ndarray:
    """Returns the box that each detection gets. Of equal overlaps the last wins, as in pycocotools."""
    taken, free = np.full(len(overlap), NOTHING), overlap[:, ::-1].copy()
    for detection in np.flatnonzero(overlap.max(axis=1) >= MATCH_IOU):
        if free[detection, box := free[detection].argmax()] >= MATCH_IOU:
            taken[detection], free[:, box] = overlap.shape[1] - 1 - box, 0
    return taken


def _intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    low, high = np.maximum(first[:, None, :2], second[:, :2]), np.minimum(first[:, None, 2:], second[:, 2:])
    return np.maximum(high - low, 0).prod(axis=-1)


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=-1)
