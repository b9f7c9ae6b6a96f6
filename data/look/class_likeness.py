"""Whether two data sets mean the same by a class's label, as far as coarse shapes and colours can show it."""

from collections.abc import Mapping

import numpy as np

from ..images.pillow import ON_WHITE
from ..images.scan import available_cores
from ..labels import label_key
from ..source import Source
from .signatures import signatures_of

MOST_OF_A_CLASS, MOST_IN_ALL = 200, 4000
NEARER = 0.5  # Of the squared distance. Means of too few images are all about equally far apart.
Means = Mapping[str, np.ndarray]


def class_means(source: Source) -> Means:
    """Returns the mean signature of some images of each class, by its label. Only an image's one class has any."""
    if source.labels is None:
        return {}
    rows, classes = np.random.RandomState(0).permutation(len(source)), np.unique(source.labels)
    count = min(MOST_OF_A_CLASS, -(-MOST_IN_ALL // len(classes)))
    rows = np.concatenate([rows[source.labels[rows] == label][:count] for label in classes])
    signatures = signatures_of(source.images, source.image_ids[rows], ON_WHITE, available_cores())
    return {label_key(source.label_names[at]): signatures[source.labels[rows] == at].mean(0) for at in classes}


def plainly_agree(ours: Means, theirs: Means) -> bool:
    """Returns whether each class that both have is much nearer to its namesake than to any other class."""
    shared = ours.keys() & theirs.keys()

    def is_nearest(name: str, one: Means, other: Means) -> bool:
        distances = {key: np.square(mean - one[name]).sum() for key, mean in other.items()}
        own = distances.pop(name)
        return all(own < NEARER * distance for distance in distances.values())

    has_rivals = bool(shared) and len(ours.keys() | theirs.keys()) > 1
    return has_rivals and all(is_nearest(name, ours, theirs) and is_nearest(name, theirs, ours) for name in shared)
