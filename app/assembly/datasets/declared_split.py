"""Validates on the split that the training data declares, where the user has chosen no other."""

from dataclasses import replace

from ...config import Config
from ...data.errors import DataError, Problem
from ...data.formats.discovery import read_source
from ...data.images.stores import FileImages
from ...data.label_matrix import matrix_kind
from ...data.source import Source
from ...errors import UsageError
from ...tasks import Task
from .reading import DEFAULT_VAL_FRACTION, Validate, accept, leaves_validation_open, read_options, refuse_problems


def declared_validation(
    task: Task, train: Source, validate: Validate = refuse_problems
) -> tuple[Config, Source | None]:
    """The training data's own validation split, as read. If it cannot serve, the config holds examples out instead."""
    config = task.config
    if not leaves_validation_open(config):
        return config, None
    try:
        val = read_source(config.train_data, read_options(task, "val"))
        flaw = _flaw_of(val, train, task)
    except (DataError, UsageError) as error:
        flaw = str(error).rstrip(".")
    if flaw:
        what = f"a tenth of the training data is held out, since {train.val_part} cannot serve for validation: {flaw}"
        validate(replace(train, problems=(Problem(config.train_data, what, fatal=False),)), config)
        return config.with_values(val_fraction=DEFAULT_VAL_FRACTION), None
    accept(val, f"Validation data ({train.val_part})", config, validate)
    return config, val


def _flaw_of(val: Source, train: Source, task: Task) -> str | None:
    fatal = [problem for problem in val.problems if problem.fatal]
    if len(fatal) >= len(val):
        return f"{fatal[0].where}: {fatal[0].what}" if fatal else "it is empty"
    has_labels = val.labels is not None or (val.boxes is not None and len(val.boxes.labels) > 0)
    if not (has_labels or matrix_kind(val)) and (task.classes or task.select(train).labels is not None):
        return "it has no labels"
    if isinstance(val.images, FileImages):
        trained = set(map(train.where, range(len(train))))
        if sum(val.where(example) in trained for example in range(len(val))) > len(val) / 2:
            return "its images are training images"
    selected = task.select(val)  # Raises if it has other classes.
    return None if len(selected) and len(task.examples(selected)) else "it has none of the chosen classes"
