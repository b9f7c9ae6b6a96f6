"""From a run's settings to its training and validation examples."""

import hashlib
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..config import Config
from ..config.recipes import RECIPES
from ..data import labels
from ..data.classes import class_counts, read_class_names
from ..data.errors import Problem
from ..data.formats.discovery import ReadOptions, read_source
from ..data.formats.groups import GROUP_PREFIX, group_column_of
from ..data.formats.label_doubts import question_labels
from ..data.formats.spelling import question_decoding
from ..data.images.blank import question_sample
from ..data.images.pillow import Conversion
from ..data.io.text import decoding
from ..data.label_matrix import TAGS, matrix_kind
from ..data.pipeline.bad_examples import list_problems
from ..data.source import Source, target_bytes
from ..data.split import assign_folds, shared_groups, split_source
from ..data.synthetic import SYNTHETIC
from ..errors import UsageError
from ..models.catalog import describe, is_user_code
from ..tasks import Task

log = logging.getLogger(__name__)

DEFAULT_VAL_FRACTION = 0.1
Vet = Callable[[Source, Config], None]


@dataclass(frozen=True)
class Datasets:
    """A run's training examples, and its validation examples if it has any."""

    train: Source
    val: Source | None

    def identities(self) -> dict[str, dict]:
        """What says, on a resume, whether this is the same data."""
        return {name: identity(source) for name, source in vars(self).items() if source is not None}


def refuse_doubts(problems: Sequence[Problem], config: Config) -> None:
    """Raises for the doubts among the problems that --accept does not name. Those that it names are logged."""
    doubts = [problem for problem in problems if problem.check]
    if refused := [problem for problem in doubts if problem.check not in config.accept]:
        checks = ",".join(dict.fromkeys([*config.accept, *(problem.check for problem in refused)]))
        raise UsageError(
            f"The data may not be what it seems:\n{list_problems(refused)}\n"
            f"If it is right as it is, pass --accept={checks}."
        )
    if doubts:
        log.info("Accepted as it is:\n%s", list_problems(doubts))


def refuse_problems(source: Source, config: Config) -> None:
    """Raises for bad entries that may not be skipped, and for doubts that are not accepted. Logs the rest."""
    _refuse_bad_entries(source, config)
    refuse_doubts(source.problems, config)
    if harmless := [problem for problem in source.problems if not (problem.fatal or problem.check)]:
        log.warning("%d oddities in the data do not stop training:\n%s", len(harmless), list_problems(harmless))


def _refuse_bad_entries(source: Source, config: Config) -> None:
    fatal = [problem for problem in source.problems if problem.fatal]
    if not fatal:
        return
    summary = f"{len(fatal):,} of {len(fatal) + len(source):,} entries cannot be used"
    too_many = len(fatal) > config.max_bad_fraction * (len(fatal) + len(source))
    if config.on_bad_example == "error":
        raise UsageError(f"{summary}:\n{list_problems(fatal)}\n{_remedy(fatal, len(source), too_many)}")
    if too_many:
        raise UsageError(f"{summary}, more than --max_bad_fraction={config.max_bad_fraction}:\n{list_problems(fatal)}")
    log.warning("%s, and are left out:\n%s", summary, list_problems(fatal))


def _remedy(fatal: list[Problem], usable: int, too_many: bool) -> str:
    if len(fatal) > usable:
        if sum("no such file" in problem.what for problem in fatal) > len(fatal) / 2:
            return "If the images are elsewhere, give their folder as --data_root or --val_root."
        return "Mend them: they are too many to skip."
    room = f" --max_bad_fraction={math.ceil(100 * len(fatal) / (len(fatal) + usable)) / 100}" * too_many
    return f"Mend or remove them, or pass --on_bad_example=skip{room}."


def read(task: Task, split: str, vet: Vet = refuse_problems) -> Source:
    """The training or validation data, as it is on the disk. Without `--val_data`, both are in `--train_data`."""
    config, training = task.config, split == "train"
    spec = config.train_data if training else config.val_data or config.train_data
    if spec == SYNTHETIC:
        if training and config.group_column not in ("auto", "none"):
            raise UsageError("Generated data has no columns for --group_column. Give --train_data, or leave it out.")
        side = usual_side(task)
        return task.synthetic(config.image_size or (side, side), split)
    source = read_source(spec, read_options(task, split))
    if training and task.labels_are_classes(source):
        source = replace(source, problems=(*question_labels(source, spec, config.classes), *source.problems))
    accept(source, f"--{split}_data" if training or config.val_data else "Validation data", config, vet)
    if not len(source):
        raise UsageError(f"{spec} holds no examples that can be used.")
    return source


def accept(source: Source, title: str, config: Config, vet: Vet) -> None:
    """Logs what was read, and deals with its problems."""
    log.info("%s: %s, %s examples.", title, source.format, f"{len(source):,}")
    for note in source.notes:
        log.info("  %s", note)
    vet(source, config)


def read_options(task: Task, split: str) -> ReadOptions:
    config, training = task.config, split == "train"
    options = ReadOptions(
        root=config.data_root if training else config.val_root or config.data_root,
        format=config.data_format,
        image_column=config.image_column,
        label_column=config.label_column,
        split="train" if training else "val",
        group_column=config.group_column,
        box_format=config.box_format,
        encoding=config.encoding,
        alpha=config.alpha,
        pixel_range=config.pixel_range,
        wanted=task.wanted(),
        known_labels=() if training else task.classes,
    )
    return task.adjust_reading(options)


def settle_data(config: Config, source: Source) -> Config:
    """The settings that depend on what the training data is.

    `val_data` and `val_fraction` both stay None with folds, and where the data has a validation split of its own.
    """
    if config.group_column == "auto":
        config = config.with_values(group_column=group_column_of(source))
    if config.folds and source.val_part:
        log.info("The folds are cut from the training part alone, so %s can serve as a test set.", source.val_part)
    if leaves_validation_open(config) and not source.val_part:
        generated = config.train_data == SYNTHETIC
        config = config.with_values(**{"val_data": SYNTHETIC} if generated else {"val_fraction": DEFAULT_VAL_FRACTION})
    from_recipe = config.recipe and "classes" in RECIPES[config.recipe].settings and "classes" not in config.asked
    if from_recipe and config.classes and not set(config.classes) & set(source.label_names):
        log.info(
            "The data has none of the recipe's classes (%s), so all of its own are used.", ",".join(config.classes)
        )
        config = config.with_values(classes=())
    return config


def conversion_of(config: Config) -> Conversion:
    ends = config.pixel_range if isinstance(config.pixel_range, tuple) else None
    return Conversion("white" if config.alpha == "auto" else config.alpha, ends)


def question_blank_images(source: Source, config: Config) -> None:
    """Refuses images that --alpha or --pixel_range hides, and warns of those that are blank in themselves."""
    problems = question_sample(source, conversion_of(config)) if source.format != SYNTHETIC else []
    refuse_doubts(problems, config)
    for problem in (problem for problem in problems if not problem.check):
        log.warning("%s: %s.", problem.where, problem.what)


def usual_side(task: Task) -> int:
    """The model's usual image size. The user's own model takes that of the model that it replaces in a recipe."""
    config = task.config
    model = config.model or task.default_model
    if is_user_code(model) and config.ever_asked.get("recipe"):
        model = RECIPES[config.ever_asked["recipe"]].settings.get("model", task.default_model)
    return describe(model, config.model_option).image_size


def leaves_validation_open(config: Config) -> bool:
    return config.val_data is None and config.val_fraction is None and config.folds is None


def check_fold(config: Config) -> None:
    if config.folds is None and config.fold is not None:
        raise UsageError(f"--fold={config.fold} needs --folds, the number of folds, such as --folds=5.")
    if config.folds and config.fold not in range(config.folds):
        raise UsageError(
            f"--folds={config.folds} needs a --fold from 0 to {config.folds - 1}. Train a run for each, and give them "
            "all to `tapewright report`."
        )


def display_names(config: Config, classes: tuple[str, ...], all_labels: Sequence[str] = ()) -> tuple[str, ...]:
    """`all_labels` are the data's, where the classes are a choice among them."""
    if not config.class_names:
        return classes
    with decoding(config.encoding) as encodings:
        names = read_class_names(config.class_names, classes, labels=all_labels)
    for note in encodings.notes():
        log.info("--class_names: %s", note)
    refuse_doubts(question_decoding(names, lambda _: str(config.class_names), encodings), config)
    return names


def load_datasets(task: Task, source: Source, vet: Vet = refuse_problems, declared: Source | None = None) -> Datasets:
    """`source` is the training data as read, `declared` its own validation split, and `task` knows its classes."""
    config, train, val = task.config, _selected(task, source), None
    if declared is not None:
        val = task.examples(_selected(task, declared))
    elif config.val_data:
        val = read_validation(task, vet)
    elif config.holds_out:
        train, held_out = _hold_out(task, train)
        val = task.examples(held_out)
    return Datasets(task.examples(train), val)


def _hold_out(task: Task, source: Source) -> tuple[Source, Source]:
    config = task.config
    strata = task.strata(source) if task.stratified(source) else None
    how = (config.split_seed, task.groups(source), False if strata is None else strata)
    if not config.folds:
        return split_source(source, config.val_fraction or 0.0, *how)
    in_val = assign_folds(source, config.folds, *how) == config.fold
    return source.take(np.flatnonzero(~in_val)), source.take(np.flatnonzero(in_val))


def split_problems(task: Task, data: Datasets) -> list[Problem]:
    """What would make the validation scores mislead."""
    found = []
    if data.val is not None and (shared := shared_groups(data.train, data.val)):
        found.append(
            f"{len(shared):,} group(s) are in both training and validation ({labels.some(shared)}), so the scores will "
            "be too good. Move each to one side, or hold groups out with --val_fraction or --folds"
        )
    if task.config.folds and task.classes and data.val:
        unseen: np.ndarray = np.zeros(0, np.int32)
        if data.val.labels is not None:
            unseen = np.setdiff1d(data.val.labels, np.asarray(data.train.labels))
        elif matrix_kind(data.val) == TAGS:
            unseen = np.flatnonzero(class_counts(data.train) == 0)
        if names := [task.class_names[label] for label in unseen]:
            found.append(f"this fold has every example of {labels.some(names)}, so training has none")
    return [Problem("the split", what, fatal=False) for what in found]


def read_validation(task: Task, vet: Vet = refuse_problems) -> Source:
    """A run's validation examples; the training data is read only if they were held out of it."""
    if task.config.val_data or leaves_validation_open(task.config):
        return task.examples(_selected(task, read(task, "val", vet)))
    if task.config.holds_out and (val := load_datasets(task, read(task, "train", vet)).val):
        return val
    raise UsageError("This run has no validation data. Give --val_data.")


def identity(source: Source) -> dict:
    digest = hashlib.sha256(source.images.identity().encode())
    arrays = [source.image_ids, source.labels]
    if source.boxes:
        arrays += [source.boxes.offsets, source.boxes.labels, source.boxes.ignored]
        # Windows that a task worked out are left out, as another CPU may round them differently.
        arrays += [np.round(source.boxes.corners * 1e4)] if source.labels is None else []
    for array in arrays:
        digest.update(b"" if array is None else np.asarray(array, "<i8").tobytes())
    for name, column in sorted(source.targets.items()):
        if not name.startswith(GROUP_PREFIX):  # Groups act only through which examples are here.
            digest.update(ascii(name).encode())
            for piece in target_bytes(column):
                digest.update(piece)
    return {"examples": len(source), "digest": digest.hexdigest()[:32]}


def _selected(task: Task, source: Source) -> Source:
    selected = task.select(source)
    if not len(selected):
        raise UsageError(
            f"None of the examples, from {source.where(0)} on, is of the classes {','.join(task.classes)}."
        )
    if len(selected) < len(source):
        log.info("  %s examples are not of the run's classes, and are left out.", f"{len(source) - len(selected):,}")
    return selected
