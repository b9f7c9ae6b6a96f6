"""A run's training and validation examples, with what it stores of them."""

import functools
import logging
from dataclasses import dataclass, field, replace

import numpy as np

from ...data import labels
from ...data.errors import DataError, Problem
from ...data.images.stores import FileImages
from ...data.source import Source
from ...errors import UsageError
from ...run.examples import Examples
from ...tasks import Task
from .earlier import Earlier, fingerprint_of
from .identity import identity, side_of
from .joined import without_spared
from .lessons import Lessons, load_lessons, open_teacher
from .reading import Validate, announce, leaves_validation_open, read, read_unchecked, refuse_problems
from .sides import (
    Sides,
    hold_out,
    inherited,
    refuse_seen_by_teacher,
    scored_part,
    stored_hold_out,
    with_separate_validation,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Datasets:
    """A run's training examples, and its validation examples if it has any, as its task has made them of `sides`.

    With a teacher, `train` is all that its `lessons` go through, and `splits` has only the labelled examples.
    """

    train: Source
    val: Source | None
    sides: Sides
    earlier: Earlier | None = None
    lessons: Lessons | None = None
    inherited: Examples = field(default_factory=dict)

    @property
    def splits(self) -> dict[str, Source]:
        train = self.lessons.labelled if self.lessons else self.train
        return {"train": train} | ({} if self.val is None else {"val": self.val})

    @functools.cached_property
    def identities(self) -> dict[str, dict]:
        """Each split's count and digest, which say on a resume whether this is the same data."""
        found = {name: identity(source, fingerprint_of(source, self.earlier)) for name, source in self.splits.items()}
        return found | (self.lessons.identities(self.earlier) if self.lessons else {})

    def examples(self) -> Examples:
        """Returns what the run's folder keeps."""
        sides = {"train": self.sides.train, "val": self.sides.val, "left_out": self.sides.left_out}
        own = {
            name: side_of(source, fingerprint_of(source, self.earlier), self.sides.traits if name == "train" else None)
            for name, source in sides.items()
            if source is not None
        }
        return own | self.inherited | (self.lessons.examples(self.earlier) if self.lessons else {})


def declared_validation(task: Task, train: Source, validate: Validate) -> Source | None:
    """Returns the training data's own validation split, or None if it cannot serve or the settings name other data."""
    config = task.config
    if not leaves_validation_open(config):
        return None
    try:
        val = read_unchecked(task, "val")
        flaw = _flaw_of(val, without_spared(task, train), task)
    except (DataError, UsageError) as error:
        flaw = str(error).rstrip(".")
    if flaw:
        what = f"a tenth of the training data is held out, since {train.val_part} cannot serve for validation: {flaw}"
        validate(replace(train, problems=(Problem(str(config.train_data), what, fatal=False),)), config)
        return None
    announce(val, f"Validation data ({train.val_part})", config, validate)
    return val


def _flaw_of(val: Source, train: Source, task: Task) -> str | None:
    fatal = [problem for problem in val.problems if problem.fatal]
    if len(fatal) >= len(val):
        return f"{fatal[0].where}: {fatal[0].what}" if fatal else "it is empty"
    if val.target.is_empty and (task.classes or task.select(train).labels is not None):
        return "it has no labels"
    if isinstance(val.images, FileImages):
        trained = set(map(train.where, range(len(train))))
        if sum(val.where(example) in trained for example in range(len(val))) > len(val) / 2:
            return "its images are training images"
    selected = task.select(val)  # Raises if it has other classes.
    return None if len(selected) and len(task.examples(selected)) else "it has none of the chosen classes"


def load_datasets(
    task: Task, source: Source, validate: Validate, declared: Source | None, earlier: Earlier | None
) -> Datasets:
    """Returns a run's examples, from the training data as read (`source`) and any validation split of its own."""
    config, train = task.config, _selected(task, source if declared is None else without_spared(task, source))
    teacher = open_teacher(task, earlier) if config.teacher else None
    val = read(task, "val", validate) if declared is None and config.val_data else declared
    if val is None and config.holds_out:
        sides = hold_out(task, train, earlier)
    else:
        if val is not None:
            val = _selected(task, val)
            val.target.refuse_unlike(train.target)
        sides = with_separate_validation(task, train, val, earlier)
    train, val = task.examples(sides.train), None if sides.val is None else task.examples(sides.val)
    if teacher and val and earlier and config.allow_change and earlier.teacher_digest != teacher[1]:
        refuse_seen_by_teacher(task, val)
    lessons = load_lessons(task, *teacher, train, sides, validate) if teacher else None
    return Datasets(lessons.images if lessons else train, val, sides, earlier, lessons, inherited(task, earlier))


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
    problems = list(data.sides.problems)
    if task.config.folds and task.classes and data.val:
        unseen = np.flatnonzero((data.splits["train"].target.counts() == 0) & (data.val.target.counts() > 0))
        if names := [task.class_names[label] for label in unseen]:
            what = f"this fold has every example of {labels.some(names)}, so training has none"
            problems.append(Problem("the split", what, fatal=False))
    return problems


def _selected(task: Task, source: Source) -> Source:
    selected = task.select(source)
    if not len(selected):
        raise UsageError(
            f"None of the examples, from {source.where(0)} on, is of the classes {','.join(task.classes)}."
        )
    if len(selected) < len(source):
        log.info("  %s examples are not of the run's classes, and are left out.", f"{len(source) - len(selected):,}")
    return selected
