"""The examples that a run's first weights have met: in the run of --init_from, and in those that it started from."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...config import Config
from ...config.data_parts import data_parts
from ...data.classes import with_classes
from ...data.errors import DataError, refusal
from ...data.fingerprint import Fingerprint, digest, rows_in
from ...data.look.related import Traits
from ...data.source import Source
from ...data.synthetic import SYNTHETIC
from ...errors import UsageError
from ...models.pretrained import tf1_checkpoint
from ...run.examples import INHERITED, UNKNOWN, Examples, Side, read_examples
from ...run.folder import RunFolder
from ...run.stored import StoredRun
from ...tasks import Task, find_task
from . import format_1
from .earlier import fingerprint_of
from .identity import side_of
from .reading import read_unchecked, refuse_unaccepted

CHOOSE_THE_SHARE = ("val_fraction", "folds", "fold", "split_seed")
DECIDE_THE_EXAMPLES = (
    *("task", "task_option", "train_data", "data_root", "data_format", "image_column", "label_column", "box_format"),
    *("encoding", "group_column", "classes", *CHOOSE_THE_SHARE),
)


def examples_behind(run: str | None, config: Config, traits_of: Callable[[Source], Traits]) -> Iterator[Examples]:
    """Yields the examples that have trained the weights of `run`. Where they cannot be found, a side says so."""
    runs = [run] if run else []
    for folder, stored in _stored(runs):
        if examples := read_examples(folder.examples_file):  # They include those of the runs before it.
            yield examples if stored.train_steps else handed_down(examples)
            continue
        runs += _parents(stored, but=runs)
        if stored.train_steps and stored.resolved["train_data"] != SYNTHETIC:
            yield _found_again(stored, config, traits_of) or _unknown(folder)


def refuse_unknown(examples: Examples | None, accept: Sequence[str]) -> None:
    """Refuses to score weights that may have trained on any image, unless scoring trained images is accepted."""
    what = (
        "the weights or their teacher go back to this run, which has no list of its examples and whose data cannot be "
        "read. If it trained on images that validate now, the scores are too good. To write that list, `train` it once "
        "with its data as --train_data, and then start from it"
    )
    runs = [side.path(0) for name, side in (examples or {}).items() if name.startswith(UNKNOWN)]
    if "overlap" not in accept:
        refuse_unaccepted([refusal("lineage", run, what) for run in runs], accept)


def handed_down(examples: Examples | None) -> Examples:
    """Returns the sides that a run has from the runs before it."""
    return {name: side for name, side in (examples or {}).items() if name.startswith((INHERITED, UNKNOWN))}


def learned(examples: Examples | None) -> Examples:
    """Returns the sides that a run's weights have learned from, with a label or without, or through another run."""
    return {
        name: side for name, side in (examples or {}).items() if name.startswith(("train", "unlabelled", INHERITED))
    }


def as_inherited(examples: Examples | None) -> Examples:
    """Returns what a run keeps of its parent's or its teacher's examples, whose folder may be gone later."""
    kept = {name: side for name, side in (examples or {}).items() if name.startswith(UNKNOWN)}
    for side in learned(examples).values():
        traits = vars(Traits(**side.traits).by_pixels())
        labels = {name: values for name, values in side.targets.items() if name == "labels"}
        kept[INHERITED + digest(*traits.values())] = Side(
            side.images.take(np.arange(0)), side.paths[:0], labels, traits
        )
    return kept


def on_their_sides(config: Config, images: Fingerprint, groups: np.ndarray, in_val: np.ndarray) -> np.ndarray:
    """Returns the hold-out with the parent's images on the sides that they had, unless the user asks for another."""
    if "overlap" in config.accept or not (parent := _nearest_trained(config.init_from)):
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


def _nearest_trained(run: str | None) -> tuple[RunFolder, StoredRun] | None:
    """Returns this run, or if it took no step, the first before it that did."""
    runs = [run] if run else []
    for folder, stored in _stored(runs):
        if stored.train_steps:
            return folder, stored
        runs += _parents(stored, but=runs)
    return None


def _stored(runs: list[str]) -> Iterator[tuple[RunFolder, StoredRun]]:
    """Yields those that are runs, and not other weights. The list may grow meanwhile."""
    for run in runs:
        if not tf1_checkpoint(run) and (stored := (folder := RunFolder(Path(run))).stored()):
            yield folder, stored


def _parents(stored: StoredRun, but: list[str]) -> list[str]:
    return [run for run in map(stored.resolved.get, ("init_from", "teacher")) if run and run not in but]


def _unknown(folder: RunFolder) -> Examples:
    path, none = np.frombuffer(os.fsencode(folder.path) + b"\0", np.uint8), np.zeros(0, np.uint64)
    return {UNKNOWN + digest(path): Side(Fingerprint(none, none, none), path, {}, {})}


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
