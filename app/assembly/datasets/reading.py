"""Reads the data that a run's settings name, and refuses what is wrong with it."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from ...config import Config
from ...config.data_parts import data_parts
from ...config.recipes import RECIPES
from ...data.checks import CHECKS
from ...data.errors import Problem
from ...data.formats.checks.labels import decoding_problems, label_problems
from ...data.formats.discovery import ReadOptions, read_as_it_suits, read_source
from ...data.formats.joining.data_sets import Request
from ...data.formats.listing.class_names import read_class_names
from ...data.images.blank import question_clipping, question_sample
from ...data.images.pillow import Conversion
from ...data.io.text import decoding
from ...data.pipeline.bad_examples import list_problems
from ...data.source import Source
from ...data.synthetic import SYNTHETIC
from ...errors import UsageError
from ...models.catalog import describe, is_user_code
from ...tasks import Task
from .joined import joined_training, joined_validation

log = logging.getLogger(__name__)

OF_THE_SCORES = {"lineage", "overlap"}
OF_THE_DATA = CHECKS.keys() - OF_THE_SCORES

Validate = Callable[[Source, Config], None]


def refuse_unaccepted(problems: Sequence[Problem], accept: Sequence[str]) -> None:
    """Raises for the problems that have a check which `accept` does not name. Those that it names are logged."""
    checked = [problem for problem in problems if problem.check]
    if refused := [problem for problem in checked if problem.check not in accept]:
        # What passes only because the run knows its data is not for the user to accept, which would be for good.
        asked = [check for check in accept if check in OF_THE_SCORES or not set(accept) >= OF_THE_DATA]
        checks = ",".join(dict.fromkeys([*asked, *(problem.check for problem in refused)]))
        raise UsageError(
            f"The data may not be what it seems:\n{list_problems(refused)}\n"
            f"If it is right as it is, pass --accept={checks}."
        )
    if checked:
        log.info("Accepted as it is:\n%s", list_problems(checked))


def accepted_for_known_data(accept: Sequence[str]) -> tuple[str, ...]:
    """Returns --accept for data that a run has already trained on: every check passes but those of the scores."""
    return tuple(check for check in CHECKS if check in OF_THE_DATA or check in accept)


def refuse_problems(source: Source, config: Config) -> None:
    """Raises for bad entries that may not be skipped, and for failed checks that are not accepted. Logs the rest."""
    _refuse_bad_entries(source, config)
    refuse_unaccepted(source.problems, config.accept)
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
        return "Repair them: they are too many to skip."
    room = f" --max_bad_fraction={math.ceil(100 * len(fatal) / (len(fatal) + usable)) / 100}" if too_many else ""
    return f"Repair or remove them, or pass --on_bad_example=skip{room}."


def read(
    task: Task, split: str, validate: Validate = refuse_problems, *, any_task: bool = False, spares: bool = True
) -> Source:
    """Returns the `train` or `val` data, as it is on the disk. Without `--val_data`, both are in `--train_data`.

    `any_task` says that the task may still be chosen to suit the data, so that what only another reads is not refused.
    Unless it `spares`, a part of joined data that has no validation split gives no share of itself to the others'.
    """
    config, training = task.config, split == "train"
    spec = config.train_data if training else config.val_data or config.train_data
    if spec == SYNTHETIC:
        if training and config.group_column not in ("auto", "none"):
            raise UsageError("Generated data has no columns for --group_column. Give --train_data, or leave it out.")
        side = usual_side(task)
        return task.synthetic(config.image_size or (side, side), split)
    source = read_unchecked(task, split, any_task=any_task, spares=spares)
    if training and task.labels_are_classes(source):
        source = replace(source, problems=(*label_problems(source, str(spec), config.classes), *source.problems))
    announce(source, f"--{split}_data" if training or config.val_data else "Validation data", config, validate)
    if not len(source):
        raise UsageError(f"{spec} holds no examples that can be used.")
    return source


def read_unchecked(task: Task, split: str, *, any_task: bool = False, spares: bool = True) -> Source:
    """Returns the `train` or `val` data with its problems, and logs nothing. Several data sets are joined."""
    reader, wanted = read_as_it_suits if any_task else read_source, requests(task, split)
    if len(wanted) == 1:
        return reader(*wanted[0])
    if split == "train":
        return joined_training(wanted, reader)
    return joined_validation(task, requests(task, "train"), wanted, spares=spares)


def requests(task: Task, split: str) -> list[Request]:
    """Returns each data set that holds `train` or `val` examples, and how to read those."""
    config, options = task.config, _options(task, split)
    parts = data_parts(config.values(), "val_data" if split != "train" and config.val_data else "train_data")
    val_root = None if split == "train" else config.val_root
    return [(spec, replace(options, root=val_root or root, masks=masks)) for spec, root, masks in parts]


def announce(source: Source, title: str, config: Config, validate: Validate) -> None:
    """Logs what was read, and validates it."""
    log.info("%s: %s, %s examples.", title, source.format, f"{len(source):,}")
    for note in source.notes:
        log.info("  %s", note)
    validate(source, config)


def _options(task: Task, split: str) -> ReadOptions:
    """Returns how to read all of a split's data sets."""
    config, training = task.config, split == "train"
    options = ReadOptions(
        format=config.data_format,
        image_column=config.image_column,
        label_column=config.label_column,
        split="train" if training else "val",
        prefers_test=not training and config.scores_test,
        group_column=config.group_column,
        box_format=config.box_format,
        encoding=config.encoding,
        alpha=config.alpha,
        pixel_range=config.pixel_range,
        wanted=task.wanted(),
        known_labels=() if training else task.classes,
        ignore_label=config.ignore_label,
    )
    return task.adjust_reading(options)


def conversion_of(config: Config) -> Conversion:
    ends = config.pixel_range if isinstance(config.pixel_range, tuple) else None
    return Conversion("white" if config.alpha == "auto" else config.alpha, ends)


def question_blank_images(source: Source, config: Config) -> None:
    """Refuses images that --alpha or --pixel_range hides, and warns of those that are blank in themselves."""
    problems = question_sample(source, conversion_of(config)) if source.format != SYNTHETIC else []
    if "pixel_range" not in config.ever_asked:  # The user's own may be a window.
        problems += question_clipping(source, conversion_of(config))
    refuse_unaccepted(problems, config.accept)
    for problem in (problem for problem in problems if not problem.check):
        log.warning("%s: %s.", problem.where, problem.what)


def usual_side(task: Task) -> int:
    """Returns the model's usual image size. A user's model takes that of the model that it replaces in a recipe."""
    config = task.config
    model = config.model or task.default_model
    if is_user_code(model) and config.ever_asked.get("recipe"):
        model = RECIPES[config.ever_asked["recipe"]].settings.get("model", task.default_model)
    return describe(model, config.model_option).image_size


def leaves_validation_open(config: Config) -> bool:
    return config.val_data is None and config.val_fraction is None and config.folds is None


def display_names(config: Config, classes: tuple[str, ...], all_labels: Sequence[str] = ()) -> tuple[str, ...]:
    """Returns each class's name by --class_names. `all_labels` are the data's, which the classes are chosen from."""
    if not config.class_names:
        return classes
    problems: list[Problem] = []
    with decoding(config.encoding) as encodings:
        names = read_class_names(config.class_names, classes, labels=all_labels, refusals=problems)
    for note in encodings.notes():
        log.info("--class_names: %s", note)
    refuse_unaccepted(problems + decoding_problems(names, lambda _: str(config.class_names), encodings), config.accept)
    return names
