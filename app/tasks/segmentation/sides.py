"""Finds classes that only their side tells apart, like two lungs. A mask's bare ids do not say so."""

import numpy as np

from ...data.targets.masks import IGNORED, Masks

SAMPLED_MASKS, LEAST_MASKS = 24, 5
SAMPLED_SIDE, ROWS, COLUMNS = 128, 4, 8
APART, ALIKE, LARGEST_RATIO = 0.25, 0.5, 3


def mirrored_pair(masks: Masks, examples: int) -> tuple[int, int] | None:
    """Returns two classes of like area that keep to their sides, where a mirror puts one in the other's place."""
    sample = np.unique(np.linspace(0, examples - 1, SAMPLED_MASKS, dtype=int)).tolist()
    pixels, shown = np.zeros((len(masks.names), ROWS, COLUMNS)), np.zeros(len(masks.names))
    for mask in map(masks.read, sample):
        mask = mask[np.ix_(*((2 * np.arange(SAMPLED_SIDE) + 1) * side // (2 * SAMPLED_SIDE) for side in mask.shape))]
        rows, columns = np.nonzero(mask != IGNORED)
        np.add.at(pixels, (mask[rows, columns], rows * ROWS // SAMPLED_SIDE, columns * COLUMNS // SAMPLED_SIDE), 1)
        shown[np.unique(mask[rows, columns])] += 1
    areas = pixels.sum((1, 2))
    places = pixels / np.maximum(areas, 1)[:, None, None]

    def mirrored_overlap(one: int, other: int) -> float:
        return float(np.minimum(places[one, :, ::-1], places[other]).sum())

    sided = [one for one in np.flatnonzero(shown >= LEAST_MASKS).tolist() if mirrored_overlap(one, one) < APART]
    pairs = ((one, other) for one in sided for other in sided if 1 <= areas[one] / areas[other] <= LARGEST_RATIO)
    return next((pair for pair in pairs if mirrored_overlap(*pair) > ALIKE), None)
