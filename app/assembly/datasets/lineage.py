"""The examples that a run's first weights have met: in the run of --init_from, and in those that it started from."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...config import Config
from ...config.data_parts import data_parts
from ...data.classes import with_classes
from ...data.errors import DataError
from ...data.fingerprint import Fingerprint, digest, rows_in
from ...data.look.related import Traits
from ...data.source import Source
from ...data.synthetic import SYNTHETIC
from ...errors import UsageError
from ...models.pretrained import tf1_checkpoint
from ...run.examples import INHERITED, Examples, Side, read_examples
from ...run.folder import RunFolder
from ...run.stored import StoredRun
from ...tasks import Task, find_task
from . import format_1
from .earlier import fingerprint_of
from .identity import side_of
from .reading import read_unchecked

log = logging.getLogger(__name__)

CHOOSE_THE_SHARE = ("val_fraction", "folds", "fold", "split_seed")
DECIDE_THE_EXAMPLES = (
    *("task", "task_option", "train_data", "data_root", "data_format", "image_column", "label_column", "box_format"),
    *("encoding", "group_column", "classes", *CHOOSE_THE_SHARE),
)


def examples_behind(run: str | None, config: Config, traits_of: Callable[[Source], Traits]) -> Iterator[Examples]:
    """Yields the examples of each run that has trained the weights of `run`, itself included."""
    for folder, stored in _runs_behind(run):
        examples = read_examples(folder.examples_file)
        if not examples and stored.resolved["train_data"] == SYNTHETIC:
            continue
        if examples := examples or _found_again(stored, config, traits_of):
            yield examples
        else:
            log.warning(
                "%s has no list of its examples, and its data cannot be read. If it trained on images that validate "
                "now, the scores are too good.",
                folder.path,
            )


def learned(examples: Examples | None) -> Examples:
    """Returns the sides that a run's weights have learned from, with a label or without, or through another run."""
    return {
        name: side for name, side in (examples or {}).items() if name.startswith(("train", "unlabelled", INHERITED))
    }


def as_inherited(examples: Examples | None) -> Examples:
    """Returns what a run keeps of its parent's or its teacher's examples, whose folder may be gone later."""
    kept = {}
    for side in learned(examples).values():
        traits = vars(Traits(**side.traits).by_pixels())
        labels = {name: values for name, values in side.targets.items() if name == "labels"}
        kept[INHERITED + digest(*traits.values())] = Side(
            side.images.take(np.arange(0)), side.paths[:0], labels, traits
        )
    return kept


def on_their_sides(config: Config, images: Fingerprint, groups: np.ndarray, in_val: np.ndarray) -> np.ndarray:
    """Returns the hold-out with the parent's images on the sides that they had, unless the user asks for another."""
    if "overlap" in config.accept or not (parent := next(_runs_behind(config.init_from), None)):
        return in_val
    (folder, stored), asked = parent, config.ever_asked.keys() & CHOOSE_THE_SHARE
    if any(getattr(config, name) != stored.resolved[name] for name in asked):
        return in_val
    examples = read_examples(folder.examples_file) or _found_again(stored, config, lambda _: None) or {}
    if "val" not in examples:
        return in_val
    with_trained, with_validated = (
        np.isin(groups, groups[rows_in(images.keys, examples[side].images.keys) >= 0]) for side in ("train", "val")
    )
    kept = ~with_trained & (with_validated | in_val)
    return kept if with_validated.any() and kept.any() and not kept.all() else in_val


def _runs_behind(init_from: str | None) -> Iterator[tuple[RunFolder, StoredRun]]:
    """Yields the run that gave the first weights, its own parent and teacher, and so on, if they took any step."""
    runs = [init_from] if init_from else []
    for run in runs:  # The list grows.
        if not tf1_checkpoint(run) and (stored := (folder := RunFolder(Path(run))).stored()):
            if stored.train_steps:
                yield folder, stored
            runs += [
                other for other in map(stored.resolved.get, ("init_from", "teacher")) if other and other not in runs
            ]


def _found_again(stored: StoredRun, config: Config, traits_of: Callable[[Source], Traits | None]) -> Examples | None:
    """Returns the examples of a run that has no list of them, from its own data or from ours if that has them.

    If its data has changed since, all of it counts as trained on.
    """
    settings = {name: stored.resolved[name] for name in DECIDE_THE_EXAMPLES}
    ours = ({"train_data": part.spec, "data_root": part.root} for part in data_parts(config.values()))
    for place in ({}, *ours):
        with suppress(DataError, UsageError):
            task = find_task(settings["task"])(Config(**settings | place), stored.classes)
            source = _of_its_classes(task, read_unchecked(task, "train"))
            in_val = format_1.held_out(task, source) if task.config.holds_out else np.zeros(len(source), bool)
            sides = {"train": source.take(np.flatnonzero(~in_val)), "val": source.take(np.flatnonzero(in_val))}
            if len(task.examples(sides["train"])) != stored.data["train"]["examples"]:
                sides = {} if place else {"train": source}
            if sides:
                return {
                    name: side_of(side, fingerprint_of(side, None), traits_of(side) if name == "train" else None)
                    for name, side in sides.items()
                    if len(side)
                }
    return None


def _of_its_classes(task: Task, source: Source) -> Source:
    """Returns what the run's task chose of the data, without any classes that have been added since."""
    has_classes = task.classes and task.target_kind != "values"
    source = task.select(with_classes(source, task.classes, drop_others=True) if has_classes else source)
    if not len(source):
        raise DataError("it has none of the run's classes")
    return source
