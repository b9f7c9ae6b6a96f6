"""Finds classes that mirroring turns into one another, such as arrows, from their images' signatures."""

import numpy as np

from .signatures import FREQUENCIES, MIRRORED

FEWEST, MOST_CLASSES = 8, 1000
CLEAR_SHARE = 0.75


def mirrored_classes(signatures: np.ndarray, labels: np.ndarray) -> tuple[int, int] | None:
    """Returns a class and the one that its mirror images look like, or None if there is no such pair.

    Each class's mean is taken over half of its images. The other half must mostly lie nearest to that mean as they
    are, and nearest to one other class's when mirrored. It must hold both ways: a mirrored boot is nearest to a bag,
    but no bag becomes a boot.
    """
    classes, counts = np.unique(labels, return_counts=True)
    classes = classes[counts >= FEWEST][:MOST_CLASSES]
    if len(classes) < 2 or not signatures.size:
        return None
    signatures = signatures[:, FREQUENCIES]
    members = [np.flatnonzero(labels == label)[:256] for label in classes]
    means = np.stack([signatures[rows[::2]].mean(0) for rows in members])
    lengths = (means**2).sum(1) / 2
    turns_into: dict[int, int] = {}
    for own, rows in enumerate(members):
        tried = signatures[rows[1::2]].astype(np.float32)
        as_they_are, mirrored = ((views @ means.T - lengths).argmax(1) for views in (tried, tried * MIRRORED))
        other = int(np.bincount(mirrored).argmax())
        turned = np.sum((as_they_are == own) & (mirrored == other))
        if other != own and turned >= max(FEWEST, CLEAR_SHARE * len(tried)):
            turns_into[own] = other
            if turns_into.get(other) == own:
                return int(classes[other]), int(classes[own])
    return None
