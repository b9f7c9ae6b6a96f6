"""Chooses a run's classes, and numbers every source's labels by them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from .errors import DataError
from .formats.listing.class_names import read_class_names
from .label_matrix import TAGS, VALUES, matrix_kind, with_columns
from .labels import some, sort_labels, tidy_label, whole_number
from .source import Source

__all__ = ["choose_classes", "class_counts", "read_class_names", "with_classes"]


def choose_classes(source: Source, only: Sequence[str] = ()) -> tuple[str, ...]:
    """The labels in use, sorted unless the data orders them. `only` filters and orders them instead."""
    used = [source.label_names[label] for label in np.unique(_labels_of(source))]
    if not source.ordered:
        used = sort_labels(used)
    if not only:
        return tuple(used)
    position_of = label_matcher(used)
    if unknown := [name for name in only if position_of(name) < 0]:
        raise DataError(f"--classes names {some(unknown)}, which the data does not have; its labels are {some(used)}")
    chosen = tuple(used[position_of(name)] for name in only)
    if len(set(chosen)) < len(chosen):
        raise DataError(f"--classes names a class twice: {','.join(only)}")
    return chosen


def with_classes(source: Source, classes: Sequence[str], *, drop_others: bool) -> Source:
    """The source with `label_names == classes`. Dropping a box keeps its image, and so does dropping a tag."""
    if matrix_kind(source):
        return with_columns(source, list(map(label_matcher(source.label_names), classes)), classes)
    old = _labels_of(source)
    new = np.array(list(map(label_matcher(classes), source.label_names)), np.int32)[old]
    kept = new >= 0
    if not drop_others and not kept.all():
        first = int(np.argmin(kept))
        example = first if source.boxes is None else int(np.searchsorted(source.boxes.offsets, first, "right")) - 1
        others = [source.label_names[label] for label in dict.fromkeys(old[~kept].tolist())]
        raise DataError(
            f"{source.where(example)} has the label {others[0]!r}, which is not among the classes ({some(classes)}). "
            f"Labels outside them: {some(others)}. Correct them, or choose the classes with --classes"
        )
    source = replace(source, label_names=tuple(classes), ordered=True)
    if (boxes := source.boxes) is not None:
        return replace(source, boxes=replace(boxes, labels=new).keep(kept))
    if source.labels is None:
        return source
    return replace(source, labels=new).take(np.flatnonzero(kept))


def class_counts(source: Source) -> np.ndarray:
    """For each of `label_names`, its examples, or its boxes that are not ignored."""
    labels = _labels_of(source) if source.boxes is None else source.boxes.labels[~source.boxes.ignored]
    return np.bincount(labels, minlength=len(source.label_names))


def _labels_of(source: Source) -> np.ndarray:
    if kind := matrix_kind(source):
        return np.nonzero(source.targets[TAGS])[1] if kind != VALUES else np.arange(len(source.label_names))
    if source.boxes is not None:
        return source.boxes.labels
    return np.zeros(0, np.int32) if source.labels is None else source.labels


def label_matcher(names: Sequence[str]) -> Callable[[str], int]:
    """Gives a label's position among the names, or -1. A folder named `007` is a list's label `7`."""
    by_text = {name: position for position, name in enumerate(names)}
    by_number = {number: at for at, name in enumerate(names) if (number := whole_number(name)) is not None}

    def position_of(label: str) -> int:
        label = label if label in by_text else tidy_label(label)
        number = whole_number(label)
        return by_text.get(label, -1 if number is None else by_number.get(number, -1))

    return position_of
