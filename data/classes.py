"""Chooses a run's classes, and numbers every source's labels by them."""

from collections.abc import Sequence

import numpy as np

from .errors import DataError
from .labels import label_matcher, some, sort_labels
from .source import Source


def choose_classes(source: Source, only: Sequence[str] = ()) -> tuple[str, ...]:
    """Returns the labels in use, sorted unless the data orders them. `only` filters and orders them instead."""
    used = [source.label_names[label] for label in np.unique(source.target.occurrences()[1])]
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
    if (background := source.target.background) in used and background not in chosen:
        raise DataError(
            f"--classes leaves out {background!r}, so the model would give its pixels to the other classes. Add it, "
            "or pass --ignore_label=0 if that is meant"
        )
    return chosen


def with_classes(source: Source, classes: Sequence[str], *, drop_others: bool) -> Source:
    """Returns the source with `label_names == classes`. An image is dropped only if its one label is."""
    target = source.target
    if not (drop_others or target.by_column):
        examples, labels = target.occurrences()
        if (unknown := target.positions_in(classes)[labels] < 0).any():
            others = [target.names[label] for label in dict.fromkeys(labels[unknown].tolist())]
            first = int(examples[unknown][0])
            where = target.where(first) or source.where(first)
            raise DataError(
                f"{where} has the label {others[0]!r}, which is not among the classes "
                f"({some(classes)}). Labels outside them: {some(others)}. Correct them, or choose the classes with "
                "--classes"
            )
    source = source.with_target(target.with_classes(tuple(classes)), ordered=True)
    return source if source.labels is None else source.take(np.flatnonzero(source.labels >= 0))
