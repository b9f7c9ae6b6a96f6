"""Whether two data sets' classes of the same label look alike, as far as coarse shapes and colours can tell."""

import numpy as np

from ..images.pillow import ON_WHITE
from ..images.scan import available_cores
from ..source import Source
from .signatures import signatures_of

SAMPLED, LEAST = 400, 10
CLEAR = 4  # Standard deviations above chance.
KEPT_SHARE = 0.25  # Of the lead over chance, which classes that mean the same keep in the other data.


def look_unlike(one: Source, other: Source) -> bool:
    """Returns whether the nearest class mean tells the first's classes apart clearly, and fails on the second's.

    Both have labels that are numbered alike. Only the classes that both have count.
    """
    classes = np.intersect1d(np.asarray(one.labels), np.asarray(other.labels))
    if len(classes) < 2:
        return False
    (ours, our_labels), (theirs, their_labels) = (_sample(source, classes) for source in (one, other))
    if min(len(ours), len(theirs)) < LEAST or len(seen := np.unique(our_labels[::2])) < 2:
        return False
    means = np.stack([ours[::2][our_labels[::2] == label].mean(0) for label in seen])

    def lead(signatures: np.ndarray, labels: np.ndarray) -> float:
        """Returns the accuracy, less that of the same answers in a random order."""
        found = seen[(np.square(means).sum(1) - 2 * signatures @ means.T).argmin(1)]
        return float(np.mean(found == labels) - np.mean(found[:, None] == labels))

    own = lead(ours[1::2], our_labels[1::2])
    noise = np.sqrt((len(seen) - 1) / len(seen) ** 2 / min(len(ours) // 2, len(theirs)))
    return bool(own > CLEAR * noise and lead(theirs, their_labels) < KEPT_SHARE * own)


def _sample(source: Source, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the signatures and the labels of some examples of these classes, in a random order."""
    labels = np.asarray(source.labels)
    rows = np.random.RandomState(0).permutation(np.flatnonzero(np.isin(labels, classes)))[:SAMPLED]
    signatures = signatures_of(source.images, source.image_ids[rows], ON_WHITE, available_cores())
    return signatures.astype(np.float32), labels[rows]
