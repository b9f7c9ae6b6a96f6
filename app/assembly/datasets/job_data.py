"""A run's training and validation examples, with what it stores of them."""

import functools
import logging
from dataclasses import dataclass

import numpy as np

from ...data import labels
from ...data.classes import class_counts
from ...data.errors import Problem
from ...data.label_matrix import TAGS, matrix_kind
from ...data.source import Source
from ...errors import UsageError
from ...run.examples import Examples
from ...tasks import Task
from .earlier import Earlier, fingerprint_of
from .identity import identity, side_of
from .reading import Validate, leaves_validation_open, read, refuse_problems
from .sides import Sides, beside, hold_out, scored_part, stored_hold_out

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Datasets:
    """A run's training examples, and its validation examples if it has any, as its task has made them of `sides`."""

    train: Source
    val: Source | None
    sides: Sides
    earlier: Earlier | None = None

    @property
    def splits(self) -> dict[str, Source]:
        return {"train": self.train} | ({} if self.val is None else {"val": self.val})

    @functools.cached_property
    def identities(self) -> dict[str, dict]:
        """What says, on a resume, whether this is the same data."""
        return {name: identity(source, fingerprint_of(source, self.earlier)) for name, source in self.splits.items()}

    def examples(self) -> Examples:
        """Returns what the run's folder keeps."""
        sides = {"train": self.sides.train, "val": self.sides.val, "left_out": self.sides.left_out}
        return {
            name: side_of(source, fingerprint_of(source, self.earlier), self.sides.traits if name == "train" else None)
            for name, source in sides.items()
            if source is not None
        }


def load_datasets(
    task: Task,
    source: Source,
    validate: Validate = refuse_problems,
    declared: Source | None = None,
    earlier: Earlier | None = None,
) -> Datasets:
    """`source` is the training data as read, `declared` its own validation split, and `task` knows its classes."""
    config, train = task.config, _selected(task, source)
    val = read(task, "val", validate) if declared is None and config.val_data else declared
    if val is None and config.holds_out:
        sides = hold_out(task, train, earlier)
    else:
        sides = beside(task, train, None if val is None else _selected(task, val), earlier)
    return Datasets(task.examples(sides.train), None if sides.val is None else task.examples(sides.val), sides, earlier)


def read_validation(task: Task, earlier: Earlier, validate: Validate = refuse_problems) -> tuple[Source, int | None]:
    """Returns the examples to score a run on, and how many of their images it has trained on.

    The training data is read only if they were held out of it.
    """
    if task.config.val_data or leaves_validation_open(task.config):
        val, trained_on = scored_part(task, _selected(task, read(task, "val", validate)), earlier)
        return task.examples(val), trained_on
    if task.config.holds_out:
        return task.examples(stored_hold_out(task, _selected(task, read(task, "train", validate)), earlier)), 0
    raise UsageError("This run has no validation data. Give --val_data.")


def split_problems(task: Task, data: Datasets) -> list[Problem]:
    """Returns what a reader of the validation scores should know."""
    unseen: np.ndarray = np.zeros(0, np.int32)
    if task.config.folds and task.classes and data.val:
        if data.val.labels is not None:
            unseen = np.setdiff1d(data.val.labels, np.asarray(data.train.labels))
        elif matrix_kind(data.val) == TAGS:
            unseen = np.flatnonzero(class_counts(data.train) == 0)
    names = labels.some([task.class_names[label] for label in unseen])
    in_one_fold = Problem("the split", f"this fold has every example of {names}, so training has none", fatal=False)
    return [*data.sides.problems, *([in_one_fold] if len(unseen) else [])]


def _selected(task: Task, source: Source) -> Source:
    selected = task.select(source)
    if not len(selected):
        raise UsageError(
            f"None of the examples, from {source.where(0)} on, is of the classes {','.join(task.classes)}."
        )
    if len(selected) < len(source):
        log.info("  %s examples are not of the run's classes, and are left out.", f"{len(source) - len(selected):,}")
    return selected
