"""Makes a source from arrays of pixels and labels."""

from collections.abc import Sequence

import numpy as np

from ...errors import DataError, Problem
from ...images.stores import ArrayImages
from ...source import Source
from ..checks.segmentation import segmentation_error
from ..listing.lookup import number_labels


def source_of_arrays(format_name: str, images: ArrayImages, labels: np.ndarray | None, notes: Sequence[str]) -> Source:
    """Returns the images with their labels, which may be numbers, text or one-hot rows."""
    ids = np.arange(len(images), dtype=np.int64)
    if labels is None:
        return Source(format_name, images, ids, notes=tuple(notes))
    if labels.ndim == 0 or len(labels) != len(images):
        raise DataError(f"{images.name}: {len(images):,} images, but labels of shape {labels.shape}")
    if labels.shape[1:3] == images.pixels.shape[1:3] != (1, 1) or labels.shape[2:] == images.pixels.shape[1:3]:
        raise segmentation_error(images.name, "it has a label for each pixel")
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.dtype.kind in "biuf" and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    else:
        raise DataError(
            f"{images.name}: each image has {labels.shape[1]} labels, and they are not one-hot. Pass "
            + ("--task=multilabel for tags" if np.isin(labels, (0, 1)).all() else "--task=regression for numbers")
        )
    good = np.isfinite(labels) if labels.dtype.kind == "f" else np.ones(len(labels), bool)
    problems = tuple(Problem(images.where(index), f"its label is {labels[index]}") for index in ids[~good].tolist())
    texts = [label.decode(errors="replace") if isinstance(label, bytes) else str(label) for label in labels[good]]
    names, numbers = number_labels(texts)
    return Source(format_name, images, ids[good], names, numbers, notes=tuple(notes), problems=problems)
